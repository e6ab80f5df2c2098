#include "import/step.h"

#include "import/reader/mutation.h"

#include <string.h>

/* ---- Arguments ---- */

static nfi_value value_of(const nfi_model_run *run, const nfi_node_call *call, const nfi_step_input *operand) {
    if (operand->slot)
        return run->values[operand->slot->index];
    nfi_value value = operand->constant;
    nfi_value *items = operand->items ? nfi_node_alloc(call, (size_t)value.count, sizeof *items) : NULL;
    for (int i = 0; items && i < value.count; i++)
        items[i] = value_of(run, call, &operand->items[i]);
    if (operand->items)
        value.items = items;
    return value;
}

static bool holds_dtype(const nfi_value *value, nf_dtype dtype) {
    for (int i = 0; value->kind == NFI_VALUE_LIST && i < value->count; i++)
        if (holds_dtype(&value->items[i], dtype))
            return true;
    return value->kind == NFI_VALUE_TENSOR && nfi_view_of(value->tensor)->dtype == dtype;
}

static void cast_floats(nf_ctx *c, nfi_value *value, nf_dtype dtype) {
    for (int i = 0; value->kind == NFI_VALUE_LIST && i < value->count; i++)
        cast_floats(c, (nfi_value *)&value->items[i], dtype);
    const nf_dtype now = value->kind == NFI_VALUE_TENSOR ? nf_tensor_dtype(value->tensor) : 0;
    if (now && now != dtype && nfi_is_float(now))
        value->tensor = nf_cast(c, value->tensor, dtype);
}

/* The dtype to which an op's float arguments are cast, or 0. The file says what autocast chose. In a model that has
 * been converted, a product follows the weights, unless none of its operands comes from them. */
static nf_dtype working_dtype(const nfi_model_run *run, const nfi_step *step, const nfi_node_call *call) {
    const nf_dtype exported = call->exported_dtype;
    if (!exported || !nfi_is_float(exported))
        return 0;
    if (!(step->op->traits & NFI_ATEN_PRODUCT))
        return step->region.autocast == NFI_AUTOCAST_ON && exported == NF_F32 && !run->converted ? exported : 0;
    if (run->c->autocast)
        return 0;
    for (int i = 0; run->converted && step->region.autocast != NFI_AUTOCAST_OFF && i < call->argument_count; i++)
        if (holds_dtype(&call->arguments[i].value, run->converted))
            return run->converted;
    return exported;
}

/* ---- The kinds of step ---- */

/* The layer that the step stands for, if that has gained an adapter or been quantised. */
static const nf_module *adapted_layer(const nfi_model_run *run, const nfi_step *step) {
    const nfi_step_input *weight = step->op->traits & NFI_ATEN_PRODUCT ? nfi_step_operand(step, "weight") : NULL;
    if (!weight || !weight->slot || weight->slot->stored < 0)
        return NULL;
    const nfi_home *home = &run->model->homes[weight->slot->stored];
    return home->is_linear && !nfi_is_plain_linear(home->owner) ? home->owner : NULL;
}

static void run_adapted(nfi_node_call *call, const nf_module *layer) {
    const nf_dtype dtype = nfi_linear_layout(layer).dtype;
    nf_tensor *x = nfi_arg_tensor(call, "input");
    nfi_return_tensor(call, 0, nf_forward(call->c, layer, call->c->autocast ? x : nf_cast(call->c, x, dtype)));
}

/* Later steps get the copy too. */
static void replace_operand(const nfi_model_run *run, const nfi_slot *slot, nfi_value *value, nf_tensor *copy) {
    nf_tensor *before = value->tensor;
    if (!copy)
        return;
    value->tensor = copy;
    nfi_slot_set(run, slot, *value);
    nfi_adopt(run->c, before); /* another argument may be it too */
}

/* A norm updates its statistics where they lie, and those from an op such as zeros are one element, broadcast. */
static void make_statistics_writable(const nfi_model_run *run, const nfi_step *step, nfi_argument *arguments) {
    for (int i = 0; step->op->traits & NFI_ATEN_EFFECT && i < step->operand_count; i++) {
        const nfi_slot *slot = step->operands[i].slot;
        nfi_value *value = &arguments[i].value;
        if (slot && slot->source && value->kind == NFI_VALUE_TENSOR && nfi_at(value->tensor)->read_only &&
            strncmp(arguments[i].name, "running_", strlen("running_")) == 0 &&
            value->tensor == run->values[slot->index].tensor)
            replace_operand(run, slot, value, nf_clone(run->c, value->tensor));
    }
}

static bool shares_memory(const nfi_value *value, const nf_tensor *t) {
    for (int i = 0; value->kind == NFI_VALUE_LIST && i < value->count; i++)
        if (shares_memory(&value->items[i], t))
            return true;
    return value->kind == NFI_VALUE_TENSOR && value->tensor && nfi_storage_of(value->tensor) == nfi_storage_of(t);
}

/* A handler may give a view where PyTorch copies. If that is of a norm's statistics, it would follow their update. */
static void part_from_statistics(const nfi_model_run *run, const nfi_step *step, nfi_node_call *call) {
    if (!run->model->program.is_training || step->op->traits & (NFI_ATEN_VIEW | NFI_ATEN_ITEM_VIEWS) ||
        call->result_count != 1 || !step->results[0] || nfi_step_is_view(step, 0))
        return;
    nfi_value *result = &call->results[0];
    if (result->kind != NFI_VALUE_TENSOR || !result->tensor || nf_needs_grad(result->tensor))
        return;
    for (int i = 0; i < call->argument_count && result->tensor; i++)
        if (shares_memory(&call->arguments[i].value, result->tensor))
            result->tensor = nf_clone(run->c, result->tensor);
}

/* A layer norm needs its input row-major. If later steps take that copy too, a residual stream that started transposed
 * is not copied again in every layer. */
static void keep_row_major(const nfi_model_run *run, const nfi_step *step, nfi_argument *arguments) {
    const nfi_slot *slot = step->operand_count > 0 ? step->operands[0].slot : NULL;
    if (!slot || !slot->type || !slot->source || step->region.no_grad || !strstr(step->op->name, "layer_norm"))
        return;
    replace_operand(run, slot, &arguments[0].value, nf_contiguous(run->c, arguments[0].value.tensor));
}

static void run_aten(const nfi_model_run *run, const nfi_step *step, nfi_node_call *call, nfi_argument *arguments) {
    keep_row_major(run, step, arguments);
    make_statistics_writable(run, step, arguments);
    const nf_module *layer = adapted_layer(run, step);
    const nf_dtype dtype = layer ? 0 : working_dtype(run, step, call);
    for (int i = 0; dtype && i < step->operand_count; i++)
        if (strcmp(arguments[i].name, "attn_mask") != 0 && strcmp(arguments[i].name, "attn_bias") != 0)
            cast_floats(run->c, &arguments[i].value, dtype);
    if (!nfi_healthy(run->c))
        return;
    if (layer)
        run_adapted(call, layer);
    else
        step->op->run(call);
    part_from_statistics(run, step, call);
    if (step->in_place)
        cast_floats(run->c, &call->results[0], nf_tensor_dtype(arguments[0].value.tensor));
}

static void run_scalar(const nfi_step *step, nfi_node_call *call) {
    nfi_value operands[3] = {0};
    for (int i = 0; i < call->argument_count; i++)
        operands[i] = call->arguments[i].value;
    const nfi_value result = nfi_scalar_apply(step->scalar_op, operands);
    if (result.kind == NFI_VALUE_NONE)
        nfi_node_fail(call, NF_ERR_ARGUMENT, "it divides by zero, overflows, or has an operand that is no number");
    else if (call->result_count > 0)
        call->results[0] = result;
}

static nf_tensor *shaped_like(nf_ctx *c, nf_tensor *t, const nf_tensor *like) {
    return nf_reshape(c, t, nfi_view_of(like)->dims, nfi_view_of(like)->ndim);
}

static nf_tensor *flat(nf_ctx *c, nf_tensor *t) {
    return nf_reshape(c, t, NF_DIMS(nf_numel(t)));
}

static nf_tensor *written(const nfi_step *step, const nfi_node_call *call) {
    nf_ctx *c = call->c;
    nf_tensor *old = call->arguments[0].value.tensor, *positions = call->arguments[2].value.tensor;
    nf_tensor *values = nf_cast(c, call->arguments[1].value.tensor, nf_tensor_dtype(old));
    if (positions)
        values = nf_scatter(c, flat(c, old), 0, flat(c, positions), flat(c, values));
    nf_tensor *result = shaped_like(c, values, old);
    if (!result || !step->keeps_gradient)
        return result;
    return nfi_adopt(c, nfi_tensor_share_origin(c, nfi_tensor_alias(c, result, nfi_view_of(result)), old));
}

static void compute(const nfi_model_run *run, const nfi_step *step, nfi_node_call *call, nfi_argument *arguments) {
    nf_ctx *c = run->c;
    if (step->kind == NFI_STEP_ATEN) {
        run_aten(run, step, call, arguments);
    } else if (step->kind == NFI_STEP_SCALAR) {
        run_scalar(step, call);
    } else if (step->kind == NFI_STEP_POSITIONS) {
        const nf_tensor *x = arguments[0].value.tensor;
        nfi_return_tensor(call, 0, shaped_like(c, nf_arange(c, NF_I64, 0, (double)nf_numel(x), 1), x));
    } else {
        nfi_return_tensor(call, 0, written(step, call));
    }
}

/* ---- Results ---- */

/* In a program with false axes, those of length 1 do not count. */
static bool has_shape(const nfi_model_run *run, const nfi_view *view, const nfi_tensor_type *type) {
    const bool is_loose = run->model->program.has_false_axes;
    int axis = 0;
    for (int i = 0; i < type->example.ndim; i++) {
        const nfi_value length = nfi_size_value(type->sizes[i], run->symbols);
        const bool is_known = length.kind == NFI_VALUE_INT;
        if (is_loose && is_known && length.integer == 1)
            continue;
        while (is_loose && is_known && axis < view->ndim && view->dims[axis] == 1)
            axis++;
        if (axis == view->ndim || (is_known && length.integer != view->dims[axis]))
            return false;
        axis++;
    }
    while (is_loose && axis < view->ndim && view->dims[axis] == 1)
        axis++;
    return axis == view->ndim;
}

/* Holds a result to what PyTorch had in its place. */
static void conform(const nfi_model_run *run, const nfi_step *step, const nfi_node_call *call,
                    const nfi_tensor_type *type, nfi_value *result) {
    nf_ctx *c = run->c;
    if (result->kind == NFI_VALUE_NONE || (type && result->kind != NFI_VALUE_TENSOR)) {
        nfi_node_fail(call, NF_ERR_UNAVAILABLE, "the model uses a result of it that this library does not compute");
        return;
    }
    if (!type)
        return;
    const nf_dtype exported = type->example.dtype, dtype = nf_tensor_dtype(result->tensor);
    const bool may_differ = nfi_is_float(exported) && nfi_is_float(dtype) && (run->converted || c->autocast);
    if (dtype != exported && !may_differ && (step->in_place || step->region.autocast == NFI_AUTOCAST_ON))
        result->tensor = nf_cast(c, result->tensor, exported);
    if (!result->tensor)
        return;
    const nfi_view *view = nfi_view_of(result->tensor);
    if ((view->dtype != exported && !may_differ) || !has_shape(run, view, type))
        nfi_node_fail(call, NF_ERR_SHAPE, "it gives %s %s, where the exported graph has %s %s",
                      nf_dtype_name(view->dtype), NFI_SHAPE(view), nf_dtype_name(exported),
                      nfi_format_type(type, run->symbols).text);
}

static void name_the_node(nf_ctx *c, const nfi_step *step) {
    const size_t used = strlen(c->error.message);
    snprintf(c->error.message + used, sizeof c->error.message - used, " (in the model's node %.100s, %.100s)",
             step->name, step->target);
}

void nfi_run_step(const nfi_model_run *run, const nfi_step *step) {
    nf_ctx *c = run->c;
    nfi_pool pool = {0};
    const nfi_slot *self = step->operand_count > 0 ? step->operands[0].slot : NULL;
    nfi_node_call call = {.c = c,
                          .op = step->op,
                          .argument_count = step->operand_count,
                          .result_count = step->result_count,
                          .pool = &pool,
                          .self_type = self ? self->type : NULL,
                          .symbols = run->symbols};
    nfi_argument *arguments = nfi_node_alloc(&call, (size_t)step->operand_count, sizeof *arguments);
    call.arguments = arguments;
    call.results = nfi_node_alloc(&call, (size_t)step->result_count, sizeof *call.results);
    for (int i = 0; arguments && i < step->operand_count; i++)
        arguments[i] = (nfi_argument){step->operands[i].name, value_of(run, &call, &step->operands[i])};
    for (int i = 0; i < step->result_count && !call.exported_dtype; i++)
        if (step->results[i] && step->results[i]->type)
            call.exported_dtype = step->results[i]->type->example.dtype;

    const nf_scope scope = nf_scope_begin(c);
    nf_set_grad_enabled(c, run->grad_enabled && !step->region.no_grad);
    if (arguments && call.results && nfi_healthy(c))
        compute(run, step, &call, arguments);
    for (int i = 0; call.results && i < step->result_count && nfi_healthy(c); i++) {
        const nfi_slot *slot = step->results[i];
        if (slot && (slot->is_kept || slot->last_use)) {
            conform(run, step, &call, slot->type, &call.results[i]);
            nfi_slot_set(run, slot, call.results[i]);
        }
    }
    if (c->error.status != NF_OK)
        name_the_node(c, step);
    nf_set_grad_enabled(c, run->grad_enabled);
    nf_scope_end(c, scope, NULL);
    nfi_pool_free(&pool);
    nfi_clear_last_uses(run, step, step->operands, step->operand_count);
}
