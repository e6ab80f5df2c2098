/* Reductions and softmax. */
#include "ops/common.h"

static nf_dtype reduced_dtype(const nf_ctx *c, const nfi_plan *plan) {
    if (nfi_ops[plan->request->op].autocast != NFI_AUTOCAST_WIDE_RESULT)
        return plan->request->op == NFI_OP_ARGMAX ? NF_I64 : plan->dtype;
    return c->autocast || !nfi_is_float(plan->dtype) ? nfi_compute_dtype(plan->dtype) : plan->dtype;
}

static bool plan_reduce(nf_ctx *c, nfi_plan *plan) {
    nfi_view kept = *plan->in[0];
    for (int i = 0; i < kept.ndim; i++) {
        if (!(plan->request->attrs.reduce.axes >> i & 1))
            continue;
        if (!nfi_require(c, kept.dims[i] > 0 || plan->request->op == NFI_OP_SUM, NF_ERR_SHAPE,
                         "%s: axis %d of the shape %s is empty, and so has no maximum", plan->name, i,
                         NFI_SHAPE(plan->in[0])))
            return false;
        kept.dims[i] = 1;
    }
    plan->out[0] = nfi_layout(&kept, reduced_dtype(c, plan));
    return true;
}

static bool parse_axes(nf_ctx *c, const char *op, const nfi_view *x, const int64_t *axes, int naxes, unsigned *mask) {
    if (!axes && naxes == -1) {
        *mask = x->ndim ? (1U << x->ndim) - 1 : 1;
        return true;
    }
    if (!nfi_require(c, naxes != 0, NF_ERR_ARGUMENT, "%s: the list of axes is empty; name some, or use NF_ALL_AXES",
                     op) ||
        !nfi_check_list(c, op, axes, naxes))
        return false;
    for (int i = 0, axis = 0; i < naxes; i++) {
        if (!nfi_check_axis(c, op, x, axes[i], &axis) ||
            !nfi_require(c, !(*mask >> axis & 1), NF_ERR_SHAPE, "%s: the axes %s name axis %d twice", op,
                         nfi_format_dims(axes, naxes).text, axis))
            return false;
        *mask |= 1U << axis;
    }
    return true;
}

typedef struct {
    nfi_op op;
    bool averages;
    nfi_derivative derivative;
} reduction;

static nf_tensor *reduce(nf_ctx *c, reduction how, nf_tensor *x, const int64_t *axes, int naxes, uint32_t flags) {
    const char *op = how.averages ? "mean" : nfi_ops[how.op].name;
    unsigned mask = 0;
    if (!nfi_check_tensor(c, op, "x", x) || !nfi_check_flags(c, op, flags, NF_KEEP_DIMS) ||
        !nfi_check_dtype(c, op, "x", x->view.dtype, how.averages ? NFI_FLOATS : NFI_ALL) ||
        !parse_axes(c, op, &x->view, axes, naxes, &mask))
        return NULL;
    int64_t dims[NF_MAX_DIMS], count = 1;
    int ndim = 0;
    for (int i = 0; i < x->view.ndim; i++) {
        const bool reduced = mask >> i & 1;
        count *= reduced ? x->view.dims[i] : 1;
        if (!reduced || flags & NF_KEEP_DIMS)
            dims[ndim++] = reduced ? 1 : x->view.dims[i];
    }
    const nf_scope scope = nf_scope_begin(c);
    nfi_request request = {.op = how.op,
                           .name = op,
                           .in = {x->view.ndim ? x : nf_reshape(c, x, NF_DIMS(1))},
                           .attrs.reduce = {mask, how.averages ? (double)count : 1},
                           .plan = plan_reduce,
                           .derivative = how.derivative};
    return nf_scope_end(c, scope, nfi_shape_result(c, nfi_apply(c, &request), dims, ndim));
}

static void sum_derivative(nf_ctx *c, nfi_gradients *g) {
    const double divisor = g->attrs->reduce.divisor;
    nf_tensor *share = divisor == 1 ? g->dout[0] : nf_mul_scalar(c, g->dout[0], 1 / divisor);
    g->din[0] = nf_expand(c, share, g->shape[0]->dims, g->shape[0]->ndim);
}

nf_tensor *nf_sum(nf_ctx *c, nf_tensor *x, const int64_t *axes, int naxes, uint32_t flags) {
    return reduce(c, (reduction){NFI_OP_SUM, false, sum_derivative}, x, axes, naxes, flags);
}

nf_tensor *nf_mean(nf_ctx *c, nf_tensor *x, const int64_t *axes, int naxes, uint32_t flags) {
    return reduce(c, (reduction){NFI_OP_SUM, true, sum_derivative}, x, axes, naxes, flags);
}

static void max_derivative(nf_ctx *c, nfi_gradients *g) {
    nf_tensor *winners = nfi_pointwise(c, (nfi_request){.op = NFI_OP_MATCHES, .in = {g->in[0], g->out[0]}});
    /* Counted in f32 at least: a half cannot count past a few hundred ties. */
    const nfi_view layouts[NFI_MAX_OUTPUTS] = {nfi_layout(&g->out[0]->view, nfi_compute_dtype(g->shape[0]->dtype))};
    nf_tensor *ties = nfi_apply(
        c, &(nfi_request){
               .op = NFI_OP_SUM, .in = {winners}, .attrs = *g->attrs, .plan = nfi_plan_given, .extra = layouts});
    g->din[0] = nf_mul(c, winners, nf_div(c, g->dout[0], ties));
}

nf_tensor *nf_max(nf_ctx *c, nf_tensor *x, const int64_t *axes, int naxes, uint32_t flags) {
    return reduce(c, (reduction){NFI_OP_MAX, false, max_derivative}, x, axes, naxes, flags);
}

nf_tensor *nf_argmax(nf_ctx *c, nf_tensor *x, int axis, uint32_t flags) {
    return reduce(c, (reduction){NFI_OP_ARGMAX, false, NULL}, x, NF_DIMS(axis), flags);
}

static void softmax_derivative(nf_ctx *c, nfi_gradients *g) {
    g->din[0] = nfi_apply(c, &(nfi_request){.op = NFI_OP_SOFTMAX_BACKWARD,
                                            .in = {g->dout[0], g->out[0]},
                                            .plan = nfi_plan_like_input,
                                            .into = {g->into[0]}});
}

nf_tensor *nf_softmax(nf_ctx *c, nf_tensor *x, int axis) {
    if (!nfi_check_tensor(c, "softmax", "x", x) || !nfi_check_axis(c, "softmax", &x->view, axis, &axis))
        return NULL;
    nfi_request request = {
        .op = NFI_OP_SOFTMAX, .in = {x}, .plan = nfi_plan_like_input, .derivative = softmax_derivative};
    if (axis >= x->view.ndim - 1)
        return nfi_apply(c, &request);
    const nf_scope scope = nf_scope_begin(c);
    request.in[0] = nf_transpose(c, x, axis, -1);
    return nf_scope_end(c, scope, nf_transpose(c, nfi_apply(c, &request), axis, -1));
}
