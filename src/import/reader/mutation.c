#include "import/reader/mutation.h"

#include <string.h>

struct nfi_variable {
    nfi_slot *slot;
    nfi_variable *owner; /* of the memory; may be itself */
    int version;         /* how often that had been written when `slot` was computed */

    nfi_variable *base; /* NULL unless it is a view */
    const nfi_step *step;
    int result, depth;

    nfi_variable
        *first; /* of the variables that are one tensor in PyTorch, as on both sides of a dropout that is off */
    nfi_variable
        *latest;        /* in `first`: the result of the last op that changed that tensor's view in place, or itself */
    nfi_variable *seen; /* what that was when this variable was made */
    int reads;
};

nfi_variable *nfi_variable_new(nfi_reader *r, nfi_slot *slot) {
    nfi_variable *variable = nfi_reader_alloc(r, 1, sizeof *variable);
    if (variable)
        *variable =
            (nfi_variable){.slot = slot, .owner = variable, .first = variable, .latest = variable, .seen = variable};
    return variable;
}

/* ---- Which results are views ---- */

enum { ALWAYS_VIEWS = NFI_ATEN_VIEW | NFI_ATEN_ITEM_VIEWS };

static bool is_set(const nfi_step *step, const char *name) {
    const nfi_step_input *operand = nfi_step_operand(step, name);
    return operand && nfi_is_true(operand->constant);
}

static bool same_strides(const nfi_view *a, const nfi_view *b) {
    for (int i = 0; i < a->ndim; i++)
        if (a->dims[i] > 1 && a->strides[i] != b->strides[i])
            return false;
    return true;
}

/* These give their operand's memory whatever the strides. A file may record a dropout's as those of a dense copy. */
static bool ignores_strides(const nfi_aten_op *op) {
    return op->traits & ALWAYS_VIEWS || strstr(op->name, "detach") || strstr(op->name, "dropout");
}

/* Whether it turns on strides that the file does not give. Such a result counts as a view, until that matters. */
static bool is_doubtful(const nfi_step *step, int result) {
    return !ignores_strides(step->op) &&
           !(step->operands[0].slot->type->has_example && step->results[result]->type->has_example);
}

bool nfi_step_is_view(const nfi_step *step, int result) {
    const uint32_t traits = step->op ? step->op->traits : 0;
    if (!(traits & (NFI_ATEN_VIEW | NFI_ATEN_RESHAPE | NFI_ATEN_SAME)) || step->operand_count == 0 ||
        !step->operands[0].slot || !step->operands[0].slot->type || !step->results[result]->type)
        return false;
    const nfi_tensor_type *from = step->operands[0].slot->type, *to = step->results[result]->type;
    if (traits & NFI_ATEN_VIEW)
        return true;
    if (from->example.dtype != to->example.dtype || strcmp(from->device, to->device) != 0 || is_set(step, "copy") ||
        (is_set(step, "train") && is_set(step, "p")))
        return false;
    if (ignores_strides(step->op) || !from->has_example || !to->has_example)
        return true;
    nfi_view view = from->example;
    if (traits & NFI_ATEN_SAME)
        return nfi_view_same_shape(&view, &to->example) && same_strides(&view, &to->example);
    return nfi_view_numel(&view) == nfi_view_numel(&to->example) &&
           nfi_view_reshape(&view, to->example.dims, to->example.ndim);
}

/* For an equation of one operand: whether its result has every label. Without an arrow, it has those that occur once.
 */
static bool sums_nothing(const char *equation) {
    const char *arrow = strstr(equation, "->");
    for (const char *label = equation; *label && label != arrow; label++)
        if (*label != ' ' && (arrow ? !strchr(arrow, *label) : *label != '.' && strchr(label + 1, *label)))
            return false;
    return true;
}

const nfi_step_input *nfi_step_viewed_list(const nfi_step *step, int result) {
    const nfi_step_input *list =
        step->op && step->op->traits & NFI_ATEN_ITEM_VIEWS ? nfi_step_operand(step, "tensors") : NULL;
    if (!list || !list->items || list->constant.count != step->result_count || step->in_place)
        return NULL;
    const nfi_slot *from = list->items[result].slot, *to = step->results[result];
    if (!from || !from->type || !to->type || from->type->example.dtype != to->type->example.dtype)
        return NULL;
    const nfi_step_input *equation = nfi_step_operand(step, "equation");
    return !equation || (equation->constant.kind == NFI_VALUE_STRING && sums_nothing(equation->constant.string)) ? list
                                                                                                                 : NULL;
}

/* Whether PyTorch returns the operand itself, and not another tensor on its memory. */
static bool gives_operand(const nfi_step *step, int result) {
    return step->in_place ||
           (step->op->traits & NFI_ATEN_SAME && !strstr(step->op->name, "detach") && !is_doubtful(step, result));
}

nfi_variable *nfi_variable_view(nfi_reader *r, nfi_variable *base, const nfi_step *step, int result) {
    nfi_variable *view = nfi_reader_alloc(r, 1, sizeof *view);
    if (!view)
        return NULL;
    if (base->depth == NFI_MOST_NESTED_VIEWS) {
        nfi_fail(r->error, NF_ERR_FORMAT, "%s nests views deeper than the limit of %d", r->package->zip.file.path,
                 NFI_MOST_NESTED_VIEWS);
        return NULL;
    }
    *view = (nfi_variable){.slot = step->results[result],
                           .owner = base->owner,
                           .version = base->owner->version,
                           .base = base,
                           .step = step,
                           .result = result,
                           .depth = base->depth + 1,
                           .first = gives_operand(step, result) ? base->first : view,
                           .latest = view};
    if (step->in_place && !strstr(step->op->name, "dropout"))
        view->first->latest = view;
    view->seen = view->first->latest;
    return view;
}

/* ---- Reading and writing ---- */

static void check_is_certain(nfi_reader *r, const nfi_variable *view) {
    if (is_doubtful(view->step, view->result))
        nfi_reader_note(
            r,
            nfi_pool_format(&r->program->pool, r->error,
                            "a write that may or may not pass through %s (run_decompositions({}) removes it)",
                            view->step->target),
            false);
}

/* Whether two of its elements may be one in memory, as after expand or unfold. */
static bool may_overlap(const nfi_tensor_type *type) {
    const nfi_view *v = &type->example;
    for (int i = 0; i < v->ndim; i++) {
        int64_t reach = 0; /* of the axes with shorter strides */
        for (int j = 0; type->has_example && j < v->ndim; j++)
            if (j != i && v->dims[j] > 1 && v->strides[j] <= v->strides[i])
                reach += (v->dims[j] - 1) * v->strides[j];
        if (v->dims[i] != 0 && v->dims[i] != 1 && v->strides[i] >= 0 && v->strides[i] <= reach)
            return true;
    }
    return false;
}

/* A write to a part of such a view would be undone by the rest of it, which goes back to the same places. */
static void check_can_carry_part(nfi_reader *r, const nfi_variable *view) {
    if (view->base && may_overlap(view->step->results[view->result]->type))
        nfi_reader_note(r,
                        nfi_pool_format(&r->program->pool, r->error,
                                        "a write to a part of the overlapping result of %s", view->step->target),
                        false);
}

/* Takes the same view of another tensor. */
static nfi_slot *take_again(nfi_reader *r, const nfi_variable *view, nfi_slot *base, const nfi_tensor_type *type) {
    nfi_step *step = nfi_reader_emit(r, view->step);
    if (!step)
        return NULL;
    nfi_step_input *viewed = &step->operands[0];
    if (step->op->traits & NFI_ATEN_ITEM_VIEWS) {
        nfi_step_input *list = (nfi_step_input *)nfi_step_operand(step, "tensors");
        nfi_step_input *items = nfi_reader_alloc(r, (size_t)step->result_count, sizeof *items);
        if (!items)
            return NULL;
        list->items = memcpy(items, list->items, (size_t)step->result_count * sizeof *items);
        viewed = &items[view->result];
    }
    viewed->slot = base;
    return step->results[view->result] = nfi_reader_slot(r, type);
}

nfi_slot *nfi_variable_value(nfi_reader *r, nfi_variable *variable) {
    if (nfi_reader_ok(r) && variable->version != variable->owner->version) {
        check_is_certain(r, variable);
        variable->slot = take_again(r, variable, nfi_variable_value(r, variable->base), variable->slot->type);
        variable->version = variable->owner->version;
    }
    return nfi_reader_ok(r) ? variable->slot : NULL;
}

static void refuse_change(nfi_reader *r, const nfi_variable *variable, const char *whose) {
    const char *target = variable->first->latest->step->target;
    nfi_reader_note(r, nfi_pool_format(&r->program->pool, r->error, "%s on %s", target, whose), false);
    r->program->remedy = "use that op's form without the underscore";
}

/* PyTorch traces such a tensor as two, so what the file says of the other's shape, and all that follows, is wrong. */
nfi_slot *nfi_variable_read(nfi_reader *r, nfi_variable *variable) {
    if (!nfi_reader_ok(r))
        return NULL;
    if (variable->seen != variable->first->latest)
        refuse_change(r, variable, "a tensor that is used under another name too, as across a dropout that is off");
    variable->reads++;
    return nfi_variable_value(r, variable);
}

int nfi_variable_reads(const nfi_variable *variable) {
    return variable->reads;
}

void nfi_variable_check_kept(nfi_reader *r, const nfi_variable *variable) {
    if (!nfi_reader_ok(r) || !variable || variable->latest == variable)
        return;
    const nfi_variable *latest = variable->latest;
    const nfi_tensor_type *before = variable->slot->type, *after = latest->step->results[latest->result]->type;
    if (!nfi_view_same_shape(&before->example, &after->example) || !same_strides(&before->example, &after->example) ||
        before->offset.fixed != after->offset.fixed)
        refuse_change(r, variable, "an input or a stored tensor");
}

static nfi_slot *emit(nfi_reader *r, nfi_step step, const nfi_step *cause, const nfi_tensor_type *type) {
    step.name = cause->name;
    step.target = cause->target;
    step.result_count = 1;
    nfi_step *emitted = nfi_reader_emit(r, &step);
    return emitted ? emitted->results[0] = nfi_reader_slot(r, type) : NULL;
}

static nfi_slot *emit_write(nfi_reader *r, const nfi_step *cause, nfi_slot *old, nfi_slot *values, nfi_slot *positions,
                            bool keeps_gradient) {
    nfi_step_input operands[] = {{.slot = old}, {.slot = values}, {.slot = positions}};
    const nfi_step step = {
        .kind = NFI_STEP_WRITE, .keeps_gradient = keeps_gradient, .operands = operands, .operand_count = 3};
    return emit(r, step, cause, old->type);
}

/* Whether the view has all of its base's elements, in the same row-major order. */
static bool is_whole(const nfi_aten_op *op) {
    static const char *const names[] = {"aten.view",      "aten._unsafe_view", "aten.squeeze",
                                        "aten.unsqueeze", "aten.alias",        "aten.detach"};
    for (int i = 0; i < NFI_COUNT(names); i++)
        if (strcmp(op->name, names[i]) == 0)
            return true;
    return !(op->traits & ALWAYS_VIEWS);
}

/* They have the tensor's strides, which as_strided asks for. */
static const nfi_tensor_type *type_of_positions(nfi_reader *r, const nfi_slot *tensor) {
    nfi_tensor_type *type = tensor && tensor->type ? nfi_reader_alloc(r, 1, sizeof *type) : NULL;
    if (type) {
        *type = *tensor->type;
        type->example.dtype = NF_I64;
    }
    return type;
}

/* The base's value, once the view's is `values`. The same view of the base's positions says where they go. */
static nfi_slot *write_to_base(nfi_reader *r, const nfi_variable *view, const nfi_step *cause, nfi_slot *values) {
    nfi_slot *old = view->base->slot, *positions = NULL;
    check_is_certain(r, view);
    if (!is_whole(view->step->op)) {
        const nfi_step step = {
            .kind = NFI_STEP_POSITIONS, .operands = &(nfi_step_input){.slot = old}, .operand_count = 1};
        positions = take_again(r, view, emit(r, step, cause, type_of_positions(r, old)), NULL);
    }
    const bool is_unseen = cause->region.no_grad || strstr(view->step->op->name, "detach");
    return emit_write(r, cause, old, values, positions, is_unseen);
}

void nfi_variable_write(nfi_reader *r, nfi_variable *variable, const nfi_step *step) {
    nfi_slot *old = nfi_variable_value(r, variable), *value = step->results[0];
    if (old && step->region.no_grad)
        value = emit_write(r, step, old, value, NULL, true);
    const int version = variable->owner->version + 1;
    for (nfi_variable *v = variable; v && nfi_reader_ok(r); v = v->base) {
        v->slot = value;
        v->version = version;
        if (v != variable)
            check_can_carry_part(r, v);
        if (v->base)
            value = write_to_base(r, v, step, value);
    }
}
