/* A linear layer with its neighbours: one primitive for a few rows, and otherwise the ops themselves. */
#include "graph/capture.h"
#include "ops/quant/weight.h"
#include "primitives/decode.h"

#include <float.h>

static const char op[] = "fused_linear";
static const char *const names[] = {"x",         "weight",   "bias",   "norm_weight",
                                    "norm_bias", "residual", "scales", "zero_points"};

static const nfi_view *view_of(const nf_tensor *t) {
    return t ? nfi_view_of(t) : NULL;
}

static bool check_options(nf_ctx *c, const nf_fused_linear_opts *o) {
    return nfi_check_flags(c, op, o->flags, 0) &&
           nfi_require(c, !o->norm || o->norm == NF_FUSED_LAYER_NORM || o->norm == NF_FUSED_RMS_NORM, NF_ERR_ARGUMENT,
                       "%s: the norm is %d; use 0, NF_FUSED_LAYER_NORM or NF_FUSED_RMS_NORM", op, o->norm) &&
           nfi_require(
               c, !o->activation || (o->activation >= NF_ACTIVATION_GELU_ERF && o->activation <= NF_ACTIVATION_SWIGLU),
               NF_ERR_ARGUMENT,
               "%s: the activation is %d; use 0, NF_ACTIVATION_GELU_ERF, NF_ACTIVATION_GELU_TANH or "
               "NF_ACTIVATION_SWIGLU",
               op, o->activation) &&
           nfi_require(c, o->norm || !o->norm_weight, NF_ERR_ARGUMENT,
                       "%s: there is a norm_weight but no norm; set norm", op) &&
           nfi_require(c, o->norm == NF_FUSED_LAYER_NORM || !o->norm_bias, NF_ERR_ARGUMENT,
                       "%s: only NF_FUSED_LAYER_NORM takes a norm_bias", op) &&
           nfi_check_range(c, op, "eps", o->eps, 0, DBL_MAX);
}

static bool check_shapes(nf_ctx *c, const nfi_view *const *in, const nfi_view *weight, bool gated, nfi_view *result) {
    const nfi_view *x = in[NFI_MATVEC_X], *residual = in[NFI_MATVEC_RESIDUAL];
    if (!nfi_require(c,
                     x->ndim > 0 && weight->ndim == 2 && nfi_view_width(x) == weight->dims[1] &&
                         !(gated && weight->dims[0] % 2),
                     NF_ERR_SHAPE, "%s: x is %s and weight is %s, but they must be [..., in] and [%sout, in]", op,
                     NFI_SHAPE(x), NFI_SHAPE(weight), gated ? "2 * " : ""))
        return false;
    *result = *x;
    result->dims[x->ndim - 1] = weight->dims[0] / (gated ? 2 : 1);
    return nfi_check_vector(c, op, "bias", in[NFI_MATVEC_BIAS], weight->dims[0]) &&
           nfi_check_vector(c, op, "norm_weight", in[NFI_MATVEC_GAIN], weight->dims[1]) &&
           nfi_check_vector(c, op, "norm_bias", in[NFI_MATVEC_SHIFT], weight->dims[1]) &&
           nfi_require(c, !residual || nfi_view_same_shape(residual, result), NF_ERR_SHAPE,
                       "%s: the residual is %s, but must have the result's shape, %s", op, NFI_SHAPE(residual),
                       NFI_SHAPE(result));
}

static nf_tensor *separately(nf_ctx *c, nf_tensor *x, nf_tensor *weight, const nf_qweight *quantized, nf_tensor *bias,
                             const nf_fused_linear_opts *o) {
    if (o->norm == NF_FUSED_LAYER_NORM)
        x = nf_layer_norm(c, x, o->norm_weight, o->norm_bias, o->eps);
    if (o->norm == NF_FUSED_RMS_NORM)
        x = nf_rms_norm(c, x, o->norm_weight, o->eps);
    if (o->activation == NF_ACTIVATION_GELU_ERF || o->activation == NF_ACTIVATION_GELU_TANH)
        x = quantized ? nf_gelu(c, nf_quant_linear(c, x, quantized, bias), o->activation)
                      : nf_linear_gelu(c, x, weight, bias, o->activation);
    else
        x = quantized ? nf_quant_linear(c, x, quantized, bias) : nf_linear(c, x, weight, bias);
    if (o->activation == NF_ACTIVATION_SWIGLU) {
        nf_tensor *halves[2] = {0};
        nf_split(c, x, -1, NULL, 2, halves);
        x = nf_swiglu(c, halves[0], halves[1]);
    }
    return o->residual ? nf_add(c, o->residual, x) : x;
}

/* The backend sees matrices. */
static bool plan_matvec(nf_ctx *c, nfi_plan *plan) {
    (void)c;
    const nfi_view *result = plan->request->extra;
    const int64_t rows = nfi_view_rows(result), width = nfi_view_width(result);
    plan->out[NFI_MATVEC_Y] = nfi_view_dense(NULL, plan->dtype, NF_DIMS(rows, width));
    nfi_view_reshape(plan->in[NFI_MATVEC_X], NF_DIMS(rows, nfi_view_width(plan->in[NFI_MATVEC_X])));
    if (plan->in[NFI_MATVEC_RESIDUAL])
        nfi_view_reshape(plan->in[NFI_MATVEC_RESIDUAL], NF_DIMS(rows, width));
    return true;
}

/* For a quantised weight, `weight` is its values. */
static nf_tensor *fused_linear(nf_ctx *c, nf_tensor *x, nf_tensor *weight, const nf_qweight *quantized, nf_tensor *bias,
                               const nf_fused_linear_opts *opts) {
    nf_fused_linear_opts o;
    if (!nfi_healthy(c) || !nfi_read_options(c, op, opts, &o, sizeof o) || !check_options(c, &o))
        return NULL;
    o.eps = nfi_eps_or_default(o.eps);
    const nf_qweight w = quantized ? *quantized : (nf_qweight){0};
    nfi_view matrix = nfi_view_dense(NULL, NF_F32, NF_DIMS(w.rows, w.columns)), result;
    nfi_request request = {.op = NFI_OP_MATVEC,
                           .in = {x, weight, bias, o.norm_weight, o.norm_bias, o.residual, w.scales, w.zero_points},
                           .attrs.matvec = {.eps = o.eps, .norm = o.norm, .activation = o.activation, .settled = true},
                           .plan = plan_matvec,
                           .extra = &result};
    const nfi_view *views[NFI_MATVEC_INPUTS];
    for (int i = 0; i < NFI_MATVEC_INPUTS; i++) {
        const nf_tensor *t = request.in[i];
        if ((t || i <= NFI_MATVEC_WEIGHT) && !nfi_check_tensor(c, op, names[i], t))
            return NULL;
        views[i] = view_of(t);
        if (t && i != NFI_MATVEC_X && i != NFI_MATVEC_RESIDUAL)
            request.attrs.matvec.settled &= nfi_is_settled(c, nfi_storage_of(t));
    }
    if (!check_shapes(c, views, quantized ? &matrix : view_of(weight), o.activation == NF_ACTIVATION_SWIGLU, &result))
        return NULL;
    const bool for_tiles =
        quantized && nfi_dtype_in(result.dtype, NFI_HALVES) && nfi_view_rows(&result) > NFI_QUANT_STREAMED_ROWS;
    const nf_scope scope = nf_scope_begin(c);
    if (c->autocast || w.order || for_tiles || nfi_should_record(c, request.in, NFI_MATVEC_INPUTS) ||
        !nfi_matvec_fits(views, w.group_size))
        return nf_scope_end(c, scope, separately(c, x, weight, quantized, bias, &o));
    request.attrs.matvec.group_size = (int32_t)w.group_size;
    return nf_scope_end(c, scope, nfi_shape_result(c, nfi_apply(c, &request), result.dims, result.ndim));
}

nf_tensor *nf_fused_linear(nf_ctx *c, nf_tensor *x, nf_tensor *weight, nf_tensor *bias,
                           const nf_fused_linear_opts *opts) {
    return fused_linear(c, x, weight, NULL, bias, opts);
}

nf_tensor *nf_quant_fused_linear(nf_ctx *c, nf_tensor *x, const nf_qweight *weight, nf_tensor *bias,
                                 const nf_fused_linear_opts *opts) {
    return nfi_check_object(c, op, "the weight", weight) ? fused_linear(c, x, weight->values, weight, bias, opts)
                                                         : NULL;
}
