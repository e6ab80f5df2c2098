/* Tensors made from numbers. */
#include "engine/launch.h"
#include "ops/common.h"

#include <math.h>

nf_tensor *nf_full(nf_ctx *c, nf_dtype dtype, const int64_t *dims, int ndim, double value) {
    if (!nfi_check_dtype(c, "full", "the dtype", dtype, NFI_ALL) || !nfi_check_dims(c, "full", dims, ndim) ||
        !nfi_check_scalar(c, "full", dtype, value))
        return NULL;
    const nfi_view layout = nfi_view_dense(NULL, dtype, dims, ndim);
    return nfi_adopt(c, nfi_filled(c, &layout, value));
}

nf_tensor *nf_arange(nf_ctx *c, nf_dtype dtype, double start, double stop, double step) {
    const char *op = "arange";
    const double steps = ceil((stop - start) / step);
    if (!nfi_check_dtype(c, op, "the dtype", dtype, NFI_NUMBERS) ||
        !nfi_require(c, isfinite(step) && (stop - start) / step >= 0 && steps < 0x1p59, NF_ERR_ARGUMENT,
                     "%s: a step of %g does not lead from %g to %g", op, step, start, stop))
        return NULL;
    const int64_t count = (int64_t)steps;
    if (!nfi_is_float(dtype) && !nfi_check_scalar(c, op, NF_I64, step))
        return NULL;
    if (count > 0 &&
        (!nfi_check_scalar(c, op, dtype, start) || !nfi_check_scalar(c, op, dtype, start + (steps - 1) * step)))
        return NULL;
    const nfi_view layouts[NFI_MAX_OUTPUTS] = {nfi_view_dense(NULL, dtype, &count, 1)};
    return nfi_apply(
        c,
        &(nfi_request){.op = NFI_OP_ARANGE, .attrs.scalars = {start, step}, .plan = nfi_plan_given, .extra = layouts});
}
