/* Pointwise ops and their derivatives. The formulas are in core/pointwise.def. The engine undoes broadcasts. */
#include "ops/common.h"

static bool plan_pointwise(nf_ctx *c, nfi_plan *plan) {
    const int arity = nfi_ops[plan->request->op].arity;
    nfi_view shape = *plan->in[0];
    for (int i = 1; i < arity; i++)
        if (!nfi_require(c, nfi_view_same_shape(&shape, plan->in[i]) || nfi_view_merge_shape(&shape, plan->in[i]),
                         NF_ERR_SHAPE,
                         "%s: the shapes %s and %s do not broadcast; from the last axis on, lengths must match or be 1",
                         plan->name, NFI_SHAPE(&shape), NFI_SHAPE(plan->in[i])))
            return false;
    /* The result follows the axis order of its first full-sized input, so that a transposed one is read in order. */
    nfi_view order = shape;
    for (int i = arity - 1; i >= 0; i--) {
        if (nfi_view_same_shape(plan->in[i], &shape))
            order = *plan->in[i];
        else
            nfi_view_broadcast(plan->in[i], shape.dims, shape.ndim);
    }
    plan->out[0] = nfi_view_dense_like(&order, plan->dtype);
    return true;
}

nf_tensor *nfi_pointwise(nf_ctx *c, nfi_request request) {
    request.plan = plan_pointwise;
    return nfi_apply(c, &request);
}

/* Sets input i's gradient, if it is wanted, to op(dout, b, third). */
static void derive(nf_ctx *c, nfi_gradients *g, int i, nfi_op op, nf_tensor *b, nf_tensor *third) {
    if (g->wanted[i])
        g->din[i] = nfi_pointwise(
            c, (nfi_request){.op = op, .in = {g->dout[0], b, third}, .attrs = *g->attrs, .into = {g->into[i]}});
}

static nf_tensor *unary(nf_ctx *c, nfi_op op, nf_tensor *x, nfi_derivative derivative) {
    return nfi_pointwise(c, (nfi_request){.op = op, .in = {x}, .derivative = derivative});
}

static nf_tensor *binary(nf_ctx *c, nfi_op op, nf_tensor *a, nf_tensor *b, nfi_derivative derivative) {
    return nfi_pointwise(c, (nfi_request){.op = op, .in = {a, b}, .derivative = derivative});
}

static nf_tensor *with_scalar(nf_ctx *c, nfi_op op, nf_tensor *x, double value, nfi_derivative derivative) {
    const char *name = nfi_ops[op].name;
    if (!nfi_check_tensor(c, name, "x", x) || !nfi_check_dtype(c, name, "x", x->view.dtype, nfi_ops[op].dtypes) ||
        !nfi_check_scalar(c, name, x->view.dtype, value))
        return NULL;
    return nfi_pointwise(c, (nfi_request){.op = op, .in = {x}, .attrs.scalars.p = value, .derivative = derivative});
}

static void add_derivative(nf_ctx *c, nfi_gradients *g) {
    (void)c;
    g->din[0] = g->din[1] = g->dout[0];
}

nf_tensor *nf_add(nf_ctx *c, nf_tensor *a, nf_tensor *b) {
    return binary(c, NFI_OP_ADD, a, b, add_derivative);
}

nf_tensor *nf_add_scalar(nf_ctx *c, nf_tensor *x, double value) {
    return with_scalar(c, NFI_OP_ADD_SCALAR, x, value, add_derivative);
}

static void sub_derivative(nf_ctx *c, nfi_gradients *g) {
    g->din[0] = g->dout[0];
    derive(c, g, 1, NFI_OP_NEG, NULL, NULL);
}

nf_tensor *nf_sub(nf_ctx *c, nf_tensor *a, nf_tensor *b) {
    return binary(c, NFI_OP_SUB, a, b, sub_derivative);
}

static void mul_derivative(nf_ctx *c, nfi_gradients *g) {
    derive(c, g, 0, NFI_OP_MUL, g->in[1], NULL);
    derive(c, g, 1, NFI_OP_MUL, g->in[0], NULL);
}

nf_tensor *nf_mul(nf_ctx *c, nf_tensor *a, nf_tensor *b) {
    return binary(c, NFI_OP_MUL, a, b, mul_derivative);
}

static void mul_scalar_derivative(nf_ctx *c, nfi_gradients *g) {
    derive(c, g, 0, NFI_OP_MUL_SCALAR, NULL, NULL);
}

nf_tensor *nf_mul_scalar(nf_ctx *c, nf_tensor *x, double value) {
    return with_scalar(c, NFI_OP_MUL_SCALAR, x, value, mul_scalar_derivative);
}

static void div_derivative(nf_ctx *c, nfi_gradients *g) {
    derive(c, g, 0, NFI_OP_DIV, g->in[1], NULL);
    derive(c, g, 1, NFI_OP_DIV_GRAD, g->in[0], g->in[1]);
}

nf_tensor *nf_div(nf_ctx *c, nf_tensor *a, nf_tensor *b) {
    return binary(c, NFI_OP_DIV, a, b, div_derivative);
}

static void div_by_count_derivative(nf_ctx *c, nfi_gradients *g) {
    derive(c, g, 0, NFI_OP_DIV_BY_COUNT, g->in[1], NULL);
}

nf_tensor *nfi_div_by_count(nf_ctx *c, nf_tensor *a, nf_tensor *count) {
    return binary(c, NFI_OP_DIV_BY_COUNT, a, count, div_by_count_derivative);
}

static void neg_derivative(nf_ctx *c, nfi_gradients *g) {
    derive(c, g, 0, NFI_OP_NEG, NULL, NULL);
}

nf_tensor *nf_neg(nf_ctx *c, nf_tensor *x) {
    return unary(c, NFI_OP_NEG, x, neg_derivative);
}

static void relu_derivative(nf_ctx *c, nfi_gradients *g) {
    derive(c, g, 0, NFI_OP_RELU_GRAD, g->out[0], NULL);
}

nf_tensor *nf_relu(nf_ctx *c, nf_tensor *x) {
    return unary(c, NFI_OP_RELU, x, relu_derivative);
}

bool nfi_check_gelu_form(nf_ctx *c, const char *op, nf_gelu_form form) {
    return nfi_healthy(c) && nfi_require(c, form == NF_GELU_ERF || form == NF_GELU_TANH, NF_ERR_ARGUMENT,
                                         "%s: unknown form %d; use NF_GELU_ERF or NF_GELU_TANH", op, form);
}

static void gelu_erf_derivative(nf_ctx *c, nfi_gradients *g) {
    derive(c, g, 0, NFI_OP_GELU_ERF_GRAD, g->in[0], NULL);
}

static void gelu_tanh_derivative(nf_ctx *c, nfi_gradients *g) {
    derive(c, g, 0, NFI_OP_GELU_TANH_GRAD, g->in[0], NULL);
}

nf_tensor *nf_gelu(nf_ctx *c, nf_tensor *x, nf_gelu_form form) {
    if (!nfi_check_gelu_form(c, "gelu", form))
        return NULL;
    return form == NF_GELU_TANH ? unary(c, NFI_OP_GELU_TANH, x, gelu_tanh_derivative)
                                : unary(c, NFI_OP_GELU_ERF, x, gelu_erf_derivative);
}
