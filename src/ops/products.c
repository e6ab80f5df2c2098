/* Matrix products, and the linear layer with and without GELU. */
#include "engine/autocast.h"
#include "ops/common.h"

/* ---- The product of two stacks of matrices with the same batch lengths ---- */

static bool plan_product(nf_ctx *c, nfi_plan *plan) {
    (void)c;
    nfi_view shape = *plan->in[0];
    shape.dims[shape.ndim - 1] = nfi_view_width(plan->in[1]);
    plan->out[0] = nfi_layout(&shape, plan->dtype);
    return true;
}

static nf_tensor *flipped(nf_ctx *c, nf_tensor *matrices) {
    return nf_transpose(c, matrices, -1, -2);
}

static nf_tensor *product(nf_ctx *c, nf_tensor *a, nf_tensor *b, nf_tensor *into) {
    return nfi_apply(c, &(nfi_request){.op = NFI_OP_MATMUL, .in = {a, b}, .plan = plan_product, .into = {into}});
}

/* a b, as the gradient of input i. If that input was a transposed matrix, so is this, and nothing is ever copied to
 * turn it round. */
static nf_tensor *gradient_product(nf_ctx *c, const nfi_gradients *g, int i, nf_tensor *a, nf_tensor *b) {
    const nfi_view *input = g->shape[i];
    if (input->strides[input->ndim - 2] == 1 && input->strides[input->ndim - 1] != 1)
        return flipped(c, product(c, flipped(c, b), flipped(c, a), NULL));
    return product(c, a, b, g->into[i]);
}

static void matmul_derivative(nf_ctx *c, nfi_gradients *g) {
    if (g->wanted[0])
        g->din[0] = gradient_product(c, g, 0, g->dout[0], flipped(c, g->in[1]));
    if (g->wanted[1])
        g->din[1] = gradient_product(c, g, 1, flipped(c, g->in[0]), g->dout[0]);
}

static nf_tensor *tracked_product(nf_ctx *c, nf_tensor *a, nf_tensor *b) {
    return nfi_apply(
        c, &(nfi_request){.op = NFI_OP_MATMUL, .in = {a, b}, .plan = plan_product, .derivative = matmul_derivative});
}

/* ---- nf_matmul ---- */

static nf_tensor *as_rows(nf_ctx *c, nf_tensor *x) {
    if (!nfi_healthy(c) || x->view.ndim == 2)
        return x;
    return nf_reshape(c, x, NF_DIMS(nfi_view_rows(&x->view), nfi_view_width(&x->view)));
}

static nfi_view batch_of(const nfi_view *v) {
    return nfi_view_dense(NULL, v->dtype, v->dims, v->ndim > 2 ? v->ndim - 2 : 0);
}

static nf_tensor *over_batch(nf_ctx *c, nf_tensor *matrices, nfi_view batch) {
    batch.dims[batch.ndim++] = -1;
    batch.dims[batch.ndim++] = -1;
    return nf_expand(c, matrices, batch.dims, batch.ndim);
}

nf_tensor *nf_matmul(nf_ctx *c, nf_tensor *a, nf_tensor *b) {
    if (!nfi_check_tensor(c, "matmul", "a", a) || !nfi_check_tensor(c, "matmul", "b", b))
        return NULL;
    const nfi_view left = a->view, right = b->view, right_batch = batch_of(&right);
    nfi_view batch = batch_of(&left);
    if (left.ndim == 0 || right.ndim == 0 || nf_dim(a, -1) != nf_dim(b, right.ndim > 1 ? -2 : 0) ||
        !nfi_view_merge_shape(&batch, &right_batch))
        return nfi_refuse(c, NF_ERR_SHAPE,
                          "matmul: cannot multiply %s by %s; they must be [..., m, k] and [..., k, n], with leading "
                          "axes that broadcast",
                          NFI_SHAPE(&left), NFI_SHAPE(&right));
    nfi_view result = batch;
    if (left.ndim > 1)
        result.dims[result.ndim++] = nf_dim(a, -2);
    if (right.ndim > 1)
        result.dims[result.ndim++] = nf_dim(b, -1);

    const nf_scope scope = nf_scope_begin(c);
    a = nfi_autocast_for(c, NFI_OP_MATMUL, a);
    b = nfi_autocast_for(c, NFI_OP_MATMUL, b);
    if (right.ndim == 1)
        b = nf_reshape(c, b, NF_DIMS(right.dims[0], 1));
    if (left.ndim == 1 || right.ndim <= 2) /* one tall product beats a batch of them, in backward above all */
        a = as_rows(c, a);
    if (right.ndim > 2) {
        a = over_batch(c, a, batch);
        b = over_batch(c, b, batch);
    }
    return nf_scope_end(c, scope, nfi_shape_result(c, tracked_product(c, a, b), result.dims, result.ndim));
}

/* ---- Linear layers ---- */

static bool plan_linear(nf_ctx *c, nfi_plan *plan) {
    nfi_view_transpose(plan->in[1], 0, 1);
    return plan_product(c, plan);
}

static void weight_and_input_gradients(nf_ctx *c, nfi_gradients *g, nf_tensor *dy) {
    if (g->wanted[0])
        g->din[0] = gradient_product(c, g, 0, dy, g->in[1]);
    if (g->wanted[1])
        g->din[1] = gradient_product(c, g, 1, flipped(c, dy), g->in[0]);
}

static void linear_derivative(nf_ctx *c, nfi_gradients *g) {
    weight_and_input_gradients(c, g, g->dout[0]);
    g->din[2] = g->dout[0];
}

static bool plan_linear_gelu(nf_ctx *c, nfi_plan *plan) {
    (void)c;
    plan->out[0] = nfi_view_dense(NULL, plan->dtype, NF_DIMS(plan->in[0]->dims[0], plan->in[1]->dims[0]));
    if (plan->recording)
        plan->out[1] = plan->out[0];
    return true;
}

static void linear_gelu_derivative(nf_ctx *c, nfi_gradients *g) {
    nfi_view layouts[NFI_MAX_OUTPUTS] = {g->out[1]->view};
    if (g->wanted[2])
        layouts[1] = nfi_layout(g->shape[2], g->shape[2]->dtype);
    nfi_request request = {.op = NFI_OP_GELU_BIAS_BACKWARD,
                           .in = {g->dout[0], g->out[1]},
                           .attrs = *g->attrs,
                           .plan = nfi_plan_given,
                           .extra = layouts,
                           .into = {NULL, g->into[2]}};
    weight_and_input_gradients(c, g, nfi_apply(c, &request));
    g->din[2] = request.out[1];
}

/* The request's inputs are x, weight and bias. */
static nf_tensor *apply_linear(nf_ctx *c, nfi_request *request) {
    nf_tensor *x = request->in[0], *weight = request->in[1], *bias = request->in[2];
    const char *op = request->name;
    if (!nfi_check_tensor(c, op, "x", x) || !nfi_check_tensor(c, op, "weight", weight) ||
        !nfi_require(c, weight->view.ndim == 2 && nf_dim(x, -1) == nf_dim(weight, 1), NF_ERR_SHAPE,
                     "%s: x is %s and weight is %s, but they must be [..., in] and [out, in]", op, NFI_SHAPE(&x->view),
                     NFI_SHAPE(&weight->view)) ||
        !nfi_check_vector(c, op, "bias", bias ? &bias->view : NULL, nf_dim(weight, 0)))
        return NULL;
    if (x->view.ndim == 2)
        return nfi_apply(c, request);
    nfi_view result = x->view;
    result.dims[result.ndim - 1] = nf_dim(weight, 0);
    const nf_scope scope = nf_scope_begin(c);
    request->in[0] = as_rows(c, nfi_autocast_for(c, request->op, x));
    return nf_scope_end(c, scope, nfi_shape_result(c, nfi_apply(c, request), result.dims, result.ndim));
}

nf_tensor *nf_linear(nf_ctx *c, nf_tensor *x, nf_tensor *weight, nf_tensor *bias) {
    return apply_linear(c, &(nfi_request){.op = NFI_OP_MATMUL,
                                          .name = "linear",
                                          .in = {x, weight, bias},
                                          .plan = plan_linear,
                                          .derivative = linear_derivative});
}

nf_tensor *nf_linear_gelu(nf_ctx *c, nf_tensor *x, nf_tensor *weight, nf_tensor *bias, nf_gelu_form form) {
    if (!nfi_check_gelu_form(c, "linear_gelu", form))
        return NULL;
    return apply_linear(c, &(nfi_request){.op = NFI_OP_LINEAR_GELU,
                                          .name = "linear_gelu",
                                          .in = {x, weight, bias},
                                          .attrs.gelu_form = form,
                                          .plan = plan_linear_gelu,
                                          .derivative = linear_gelu_derivative,
                                          .hidden = 1U << 1});
}
