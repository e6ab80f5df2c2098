/* Unpacking a quantised weight, and multiplying by one. An activation order is applied to x, outside the product. */
#include "dispatch/autocast.h"
#include "graph/capture.h"
#include "ops/fp8/fp8.h"
#include "ops/gemm/products.h"
#include "ops/quant/weight.h"

static nfi_request request_for(nfi_op op, const nf_qweight *w) {
    return (nfi_request){.op = op,
                         .in = {w->values, w->scales, w->zero_points},
                         .attrs.quant = {.columns = w->columns, .group_size = w->group_size}};
}

/* With the columns as they are stored. */
static nf_tensor *unpacked(nf_ctx *c, const nf_qweight *w, nf_dtype dtype) {
    const nfi_view layouts[NFI_MAX_OUTPUTS] = {nfi_view_dense(NULL, dtype, NF_DIMS(w->rows, w->columns))};
    nfi_request request = request_for(NFI_OP_DEQUANTIZE, w);
    request.plan = nfi_plan_given;
    request.extra = layouts;
    return nfi_apply(c, &request);
}

nf_tensor *nfi_dequantize(nf_ctx *c, const nf_qweight *weight, nf_dtype dtype) {
    const char *op = "dequantize";
    if (!nfi_check_tensor(c, op, "the weight", weight->values) ||
        !nfi_check_dtype(c, op, "the dtype", dtype, NFI_FLOATS))
        return NULL;
    const nf_scope scope = nf_scope_begin(c);
    nf_tensor *matrix = unpacked(c, weight, dtype), *places = NULL;
    if (weight->order) {
        nf_sort(c, weight->order, 0, 0, &places);
        matrix = nf_index_select(c, matrix, 1, places);
    }
    return nf_scope_end(c, scope, matrix);
}

nf_tensor *nf_dequantize(nf_ctx *c, const nf_qweight *weight, nf_dtype dtype) {
    return nfi_check_object(c, "dequantize", "the weight", weight) ? nfi_dequantize(c, weight, dtype) : NULL;
}

static bool plan_product(nf_ctx *c, nfi_plan *plan) {
    (void)c;
    const nfi_attrs *attrs = &plan->request->attrs;
    const int64_t width = attrs->quant.backwards ? attrs->quant.columns : plan->in[NFI_QUANT_VALUES]->dims[0];
    plan->out[NFI_QUANT_Y] = nfi_view_dense(NULL, plan->dtype, NF_DIMS(plan->in[NFI_QUANT_X]->dims[0], width));
    return true;
}

static void product_derivative(nf_ctx *c, nfi_gradients *g) {
    nfi_request request = {
        .op = NFI_OP_QUANT_LINEAR,
        .in = {g->in[NFI_QUANT_VALUES], g->in[NFI_QUANT_SCALES], g->in[NFI_QUANT_ZERO_POINTS], g->dout[NFI_QUANT_Y]},
        .attrs = *g->attrs,
        .plan = plan_product};
    request.attrs.quant.backwards = true;
    if (g->wanted[NFI_QUANT_X])
        g->din[NFI_QUANT_X] = nfi_apply(c, &request);
    if (g->wanted[NFI_QUANT_BIAS])
        g->din[NFI_QUANT_BIAS] = g->dout[NFI_QUANT_Y];
}

/* A copy that is made for the call is not settled, since the kernel just before the product writes it. */
static bool is_settled(const nf_ctx *c, const nf_tensor *t) {
    return !t || (nfi_view_is_contiguous(nfi_view_of(t)) && nfi_is_settled(c, nfi_storage_of(t)));
}

static bool is_cast(const nf_ctx *c, const nf_tensor *t) {
    return t && nfi_autocast_dtype(c, nfi_ops[NFI_OP_QUANT_LINEAR].autocast, nf_tensor_dtype(t)) != nf_tensor_dtype(t);
}

static nf_tensor *product(nf_ctx *c, nf_tensor *x, const nf_qweight *w, nf_tensor *bias) {
    if (nf_tensor_dtype(x) == NF_F64)
        return nf_linear(c, x, unpacked(c, w, NF_F64), bias);
    if (nfi_fp8_takes_quantized(c, x, w, bias))
        return nfi_fp8_quant_linear(c, x, w, bias);
    nfi_request request = request_for(NFI_OP_QUANT_LINEAR, w);
    request.attrs.quant.settled = is_settled(c, w->values) && is_settled(c, w->scales) &&
                                  is_settled(c, w->zero_points) && is_settled(c, bias) && !is_cast(c, bias);
    request.in[NFI_QUANT_X] = x;
    request.in[NFI_QUANT_BIAS] = bias;
    request.plan = plan_product;
    request.derivative = product_derivative;
    return nfi_apply(c, &request);
}

nf_tensor *nfi_quant_linear(nf_ctx *c, nf_tensor *x, const nf_qweight *weight, nf_tensor *bias) {
    const char *op = "quant_linear";
    if (!nfi_check_tensor(c, op, "x", x) || !nfi_check_tensor(c, op, "the weight", weight->values) ||
        !nfi_check_dtype(c, op, "x", nfi_view_of(x)->dtype, NFI_FLOATS) ||
        (bias &&
         (!nfi_check_tensor(c, op, "bias", bias) || !nfi_check_vector(c, op, "bias", nfi_view_of(bias), weight->rows))))
        return NULL;
    nfi_view result = *nfi_view_of(x);
    if (!nfi_require(c, result.ndim > 0 && nfi_view_width(&result) == weight->columns, NF_ERR_SHAPE,
                     "%s: x is %s and the weight is [%" PRId64 ", %" PRId64 "], but they must be [..., in] and "
                     "[out, in]",
                     op, NFI_SHAPE(&result), weight->rows, weight->columns))
        return NULL;
    result.dims[result.ndim - 1] = weight->rows;
    const nf_scope scope = nf_scope_begin(c);
    x = nfi_as_rows(c, x);
    if (weight->order)
        x = nf_index_select(c, x, 1, weight->order);
    return nf_scope_end(c, scope, nfi_shape_result(c, product(c, x, weight, bias), result.dims, result.ndim));
}

nf_tensor *nf_quant_linear(nf_ctx *c, nf_tensor *x, const nf_qweight *weight, nf_tensor *bias) {
    return nfi_check_object(c, "quant_linear", "the weight", weight) ? nfi_quant_linear(c, x, weight, bias) : NULL;
}
