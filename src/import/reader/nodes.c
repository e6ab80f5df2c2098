/* From a graph's nodes to steps. */
#include "import/reader/mutation.h"

#include <stdio.h>
#include <string.h>

enum { LONGEST_NAME = 128 };

static const char *after(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static const json_t *argument_at(const json_t *inputs, size_t index) {
    return json_object_get(json_array_get(inputs, index), "arg");
}

/* ---- Ops ---- */

/* Writes the name of the op that computes what an in-place one stores: add for add_, and __and__ for __iand__. */
static bool functional_name(const char *name, char functional[LONGEST_NAME]) {
    const char *op = after(name, "aten."), *overload = op ? strchr(op, '.') : NULL;
    if (!overload || overload - op < 2 || overload[-1] != '_' || strlen(name) >= LONGEST_NAME)
        return false;
    if (after(op, "__i"))
        snprintf(functional, LONGEST_NAME, "aten.__%s", op + strlen("__i"));
    else
        snprintf(functional, LONGEST_NAME, "%.*s%s", (int)(overload - 1 - name), name, overload);
    return after(op, "__i") || !after(op, "__");
}

/* The op that computes what one with an `out` argument stores there: add.Tensor for add.out, and so on. */
static const nfi_aten_op *op_without_out(const char *name) {
    static const char *const overloads[][2] = {{"_out", ""}, {".out", ".default"}, {".out", ".Tensor"}};
    const int stem = (int)strnlen(name, LONGEST_NAME / 2) - (int)strlen("_out");
    const nfi_aten_op *op = NULL;
    for (int i = 0; i < NFI_COUNT(overloads) && !op && stem > 0; i++) {
        char other[LONGEST_NAME];
        snprintf(other, sizeof other, "%.*s%s", stem, name, overloads[i][1]);
        op = strcmp(name + stem, overloads[i][0]) == 0 ? nfi_aten_find(other) : NULL;
    }
    return op;
}

static void identify(nfi_step *step, const char *name) {
    char functional[LONGEST_NAME];
    step->in_place = functional_name(name, functional);
    step->op = nfi_aten_find(name);
    if (!step->op && step->in_place)
        step->op = nfi_aten_find(functional);
    if (!step->op)
        step->op = op_without_out(name);
    step->scalar_op = nfi_scalar_op_named(name, strlen(name));
    if (step->op)
        step->kind = NFI_STEP_ATEN;
    else if (step->scalar_op != NFI_SCALAR_UNKNOWN && step->operand_count == nfi_scalar_arity(step->scalar_op))
        step->kind = NFI_STEP_SCALAR;
}

static bool is_true(const nfi_step *step, const char *name) {
    const nfi_step_input *operand = nfi_step_operand(step, name);
    return operand && nfi_is_true(operand->constant);
}

static bool shows_training(const nfi_step *step) {
    const nfi_step_input *statistics = nfi_step_operand(step, "running_mean");
    return (is_true(step, "train") && (is_true(step, "p") || is_true(step, "dropout"))) || is_true(step, "dropout_p") ||
           (statistics && statistics->slot && (is_true(step, "training") || is_true(step, "use_input_stats")));
}

/* On a CPU, PyTorch 2.11 traces an LSTM's final states with a fourth axis of length 1, which they do not have. */
static bool shows_false_axis(const nfi_step *step) {
    const nfi_slot *state = step->result_count > 1 ? step->results[1] : NULL;
    return strcmp(step->target, "aten.lstm.input") == 0 && state && state->type && state->type->example.ndim == 4;
}

/* The operand as far as it is known before a run. */
static nfi_value known_value(nfi_reader *r, nfi_pool *pool, const nfi_step_input *operand) {
    nfi_value value = operand->constant;
    nfi_value *items = operand->items ? nfi_pool_alloc(pool, (size_t)value.count, sizeof *items, r->error) : NULL;
    for (int i = 0; items && i < value.count; i++)
        items[i] = known_value(r, pool, &operand->items[i]);
    if (operand->items)
        value.items = items;
    return value;
}

static void check_arguments(nfi_reader *r, const nfi_step *step) {
    nfi_pool pool = {0};
    nfi_argument *arguments = nfi_pool_alloc(&pool, (size_t)step->operand_count, sizeof *arguments, r->error);
    for (int i = 0; arguments && i < step->operand_count; i++)
        arguments[i] = (nfi_argument){step->operands[i].name, known_value(r, &pool, &step->operands[i])};
    const char *refusal = nfi_reader_ok(r) ? nfi_aten_refusal(step->op, arguments, step->operand_count) : NULL;
    if (refusal)
        nfi_reader_note(r, nfi_pool_format(&pool, r->error, "%s with %s", step->target, refusal), false);
    nfi_pool_free(&pool);
}

static nfi_step *emit_node(nfi_reader *r, const nfi_graph_reader *g, const json_t *node, const char *target,
                           const json_t *outputs) {
    const json_t *inputs = nfi_reader_array(r, node, "inputs");
    const char *name = json_string_value(json_object_get(node, "name"));
    name = name ? name : nfi_argument_name(json_array_get(outputs, 0), NULL);
    nfi_step step = {.name = nfi_reader_copy(r, name ? name : ""),
                     .region = g->region,
                     .operands = nfi_reader_alloc(r, json_array_size(inputs), sizeof(nfi_step_input)),
                     .operand_count = (int)json_array_size(inputs),
                     .result_count = (int)json_array_size(outputs)};
    identify(&step, target);
    step.target = nfi_reader_note(r, target, step.kind != NFI_STEP_UNSUPPORTED);
    if (step.kind == NFI_STEP_UNSUPPORTED) /* its arguments may be of any kind */
        step.operand_count = 0;
    for (size_t i = 0; i < (size_t)step.operand_count && nfi_reader_ok(r); i++) {
        step.operands[i] = nfi_read_operand(r, g, argument_at(inputs, i));
        step.operands[i].name = nfi_reader_copy(r, nfi_reader_string(r, json_array_get(inputs, i), "name"));
    }
    nfi_step *emitted = nfi_reader_emit(r, &step);
    /* A GPU's attention also returns its generator's state, which is of a dtype that we lack, and is never used. */
    const size_t typed = after(target, "aten._scaled_dot_product_") ? 1 : SIZE_MAX;
    for (size_t i = 0; emitted && i < json_array_size(outputs); i++)
        if (nfi_argument_name(json_array_get(outputs, i), NULL))
            emitted->results[i] =
                i < typed ? nfi_graph_slot(r, g, json_array_get(outputs, i)) : nfi_reader_slot(r, NULL);
    for (int i = 0; emitted && i < step.result_count; i++)
        if (emitted->results[i])
            emitted->results[i]->source = emitted;
    return nfi_reader_ok(r) ? emitted : NULL;
}

/* NULL, with the node noted as unsupported, if it resizes its `out` or has several. */
static nfi_variable *out_variable(nfi_reader *r, const nfi_graph_reader *g, const json_t *node, const nfi_step *step) {
    const nfi_step_input *out = nfi_step_operand(step, "out");
    const nfi_tensor_type *before = out->slot ? out->slot->type : NULL;
    const nfi_tensor_type *type = step->result_count == 1 && step->results[0] ? step->results[0]->type : NULL;
    if (!before || !type || !nfi_view_same_shape(&before->example, &type->example)) {
        nfi_reader_note(r, step->target, false);
        return NULL;
    }
    const json_t *argument = argument_at(json_object_get(node, "inputs"), (size_t)(out - step->operands));
    return nfi_graph_variable(r, g, nfi_argument_name(argument, NULL));
}

/* The variable of a result. An in-place op gives that of its first operand, unless it only changes the view. */
static nfi_variable *result_variable(nfi_reader *r, const nfi_graph_reader *g, const json_t *node, nfi_step *step,
                                     int result) {
    nfi_variable *out = nfi_step_operand(step, "out") ? out_variable(r, g, node, step) : NULL;
    if (out) {
        nfi_variable_write(r, out, step);
        return out;
    }
    const nfi_step_input *list = nfi_step_viewed_list(step, result);
    if (list) {
        const json_t *items = argument_at(json_object_get(node, "inputs"), (size_t)(list - step->operands));
        const json_t *item = json_array_get(json_object_get(items, "as_tensors"), (size_t)result);
        nfi_variable *base = nfi_graph_variable(r, g, json_string_value(json_object_get(item, "name")));
        return base ? nfi_variable_view(r, base, step, result) : NULL;
    }
    const bool is_view = nfi_step_is_view(step, result);
    step->in_place &= step->op != NULL;
    if (!is_view && !step->in_place)
        return nfi_variable_new(r, step->results[result]);
    nfi_variable *self =
        nfi_graph_variable(r, g, nfi_argument_name(argument_at(json_object_get(node, "inputs"), 0), NULL));
    if (!self)
        return NULL;
    if (is_view) {
        nfi_variable *view = nfi_variable_view(r, self, step, result);
        step->in_place = false;
        return view;
    }
    if (step->result_count != 1 || !step->operands[0].slot->type || !step->results[0]->type)
        return nfi_reader_fail(r, "%.200s does not return the tensor that it writes", step->target);
    nfi_variable_write(r, self, step);
    return self;
}

static void read_op(nfi_reader *r, nfi_graph_reader *g, const json_t *node, const char *target, const json_t *outputs) {
    nfi_step *step = emit_node(r, g, node, target, outputs);
    if (!step)
        return;
    if (step->op)
        check_arguments(r, step);
    r->program->is_training |= shows_training(step);
    r->program->has_false_axes |= shows_false_axis(step);
    if ((step->in_place || nfi_step_operand(step, "out")) && (step->result_count == 0 || !step->results[0]))
        nfi_reader_note(r, target, false);
    for (int i = 0; i < step->result_count && nfi_reader_ok(r); i++) {
        const char *name = nfi_argument_name(json_array_get(outputs, (size_t)i), NULL);
        if (name)
            nfi_graph_define(r, g, name, result_variable(r, g, node, step, i));
    }
}

/* ---- Regions ---- */

/* Gives the variable that one graph's argument names to the name in another's. */
static void pass(nfi_reader *r, const nfi_graph_reader *from, const json_t *given, nfi_graph_reader *to,
                 const json_t *taken) {
    const char *name = nfi_argument_name(taken, NULL);
    if (name)
        nfi_graph_define(r, to, name, nfi_graph_variable(r, from, nfi_argument_name(given, NULL)));
}

/* The node's arguments are the settings, the graph at `place`, and that graph's inputs. */
static void read_region(nfi_reader *r, nfi_graph_reader *outer, const json_t *inputs, size_t place, nfi_region region,
                        const json_t *outputs) {
    nfi_graph_reader inner = {.json = json_object_get(json_object_get(argument_at(inputs, place), "as_graph"), "graph"),
                              .region = region};
    const json_t *parameters = nfi_reader_array(r, inner.json, "inputs");
    for (size_t i = 0; i < json_array_size(parameters); i++)
        pass(r, outer, argument_at(inputs, place + 1 + i), &inner, json_array_get(parameters, i));
    nfi_read_nodes(r, &inner);
    json_t *returned = nfi_flatten_arguments(r, nfi_reader_array(r, inner.json, "outputs"));
    for (size_t i = 0; i < json_array_size(outputs); i++)
        pass(r, &inner, json_array_get(returned, i), outer, json_array_get(outputs, i));
    json_decref(returned);
    nfi_table_free(&inner.variables);
}

static bool is_enabled(const json_t *inputs, size_t place) {
    return json_is_true(json_object_get(argument_at(inputs, place), "as_bool"));
}

static void read_node(nfi_reader *r, nfi_graph_reader *g, const json_t *node) {
    const char *target = nfi_reader_string(r, node, "target");
    target = after(target, "torch.ops.") ? after(target, "torch.ops.") : target;
    const json_t *inputs = json_object_get(node, "inputs");
    json_t *outputs = nfi_flatten_arguments(r, nfi_reader_array(r, node, "outputs"));
    nfi_region region = g->region;
    if (strcmp(target, "higher_order.wrap_with_set_grad_enabled") == 0) {
        region.no_grad = !is_enabled(inputs, 0);
        read_region(r, g, inputs, 1, region, outputs);
    } else if (strcmp(target, "higher_order.wrap_with_autocast") == 0) {
        /* One device's autocast may be turned off inside another's. The dtypes of the results settle it. */
        region.autocast =
            is_enabled(inputs, 2) || region.autocast == NFI_AUTOCAST_ON ? NFI_AUTOCAST_ON : NFI_AUTOCAST_OFF;
        read_region(r, g, inputs, 4, region, outputs);
    } else {
        read_op(r, g, node, target, outputs);
    }
    json_decref(outputs);
}

void nfi_read_nodes(nfi_reader *r, nfi_graph_reader *g) {
    const json_t *nodes = nfi_reader_array(r, g->json, "nodes");
    for (size_t i = 0; i < json_array_size(nodes) && nfi_reader_ok(r); i++)
        read_node(r, g, json_array_get(nodes, i));
}
