/* Resizing images. The RESAMPLE op takes two axes at once, so a volume's depth has a pass of its own. */
#include "ops/common.h"
#include "primitives/image.h"

#include <float.h>
#include <math.h>

enum { MOST_AXES = 3, LONGEST = 1 << 30 };

static const char *const op = "interpolate";

static bool plan_resample(nf_ctx *c, nfi_plan *plan) {
    const nfi_resample *how = &plan->request->attrs.resample;
    nfi_view shape = *plan->in[NFI_RESAMPLE_X];
    for (int i = 0; i < 2; i++)
        shape.dims[1 + i] = how->transposed ? how->filters[i].in : how->filters[i].out;
    plan->out[NFI_RESAMPLE_Y] = nfi_layout(&shape, plan->dtype);
    return nfi_check_dims(c, op, shape.dims, shape.ndim);
}

static void resample_derivative(nf_ctx *c, nfi_gradients *g) {
    nfi_request request = {
        .op = NFI_OP_RESAMPLE, .in = {g->dout[NFI_RESAMPLE_Y]}, .attrs = *g->attrs, .plan = plan_resample};
    request.attrs.resample.transposed = true;
    g->din[NFI_RESAMPLE_X] = nfi_apply(c, &request);
}

static nf_tensor *resample(nf_ctx *c, nf_tensor *x, int64_t planes, nfi_filter height, nfi_filter width,
                           int64_t lanes) {
    return nfi_apply(c, &(nfi_request){.op = NFI_OP_RESAMPLE,
                                       .in = {nf_reshape(c, x, NF_DIMS(planes, height.in, width.in, lanes))},
                                       .attrs.resample.filters = {height, width},
                                       .plan = plan_resample,
                                       .derivative = resample_derivative});
}

static nfi_filter unchanged(int length) {
    return (nfi_filter){.step = 1, .in = length, .out = length, .kind = NFI_FILTER_NEAREST};
}

/* Whether an axis that keeps its length still follows its scale, as in most of PyTorch's kernels for this filter. */
static bool always_scales(const nfi_filter *f, int axes) {
    return f->kind == NFI_FILTER_NEAREST ? axes != 2
                                         : f->kind == NFI_FILTER_NEAREST_EXACT || f->kind == NFI_FILTER_CUBIC;
}

static nfi_filter filter_for(nf_interpolation mode, uint32_t flags, int axes, int in, int out, double scale) {
    _Static_assert(NFI_ORDINAL(NF_INTERPOLATE_AREA) == NFI_FILTER_AREA, "the filters start with the modes");
    nfi_filter f = {scale > 0 ? 1 / scale : (double)in / out, in, out, NFI_ORDINAL(mode), !!(flags & NF_ALIGN_CORNERS)};
    if (f.aligned)
        f.step = out > 1 ? (double)(in - 1) / (out - 1) : 0;
    if (flags & NF_ANTIALIAS)
        f.kind = mode == NF_INTERPOLATE_CUBIC ? NFI_FILTER_SMOOTH_CUBIC : NFI_FILTER_SMOOTH_LINEAR;
    return in == out && (f.step == 1 || !always_scales(&f, axes)) ? unchanged(in) : f;
}

static bool check_mode(nf_ctx *c, nf_interpolation mode, uint32_t flags, nf_dtype dtype) {
    const bool blends = mode == NF_INTERPOLATE_LINEAR || mode == NF_INTERPOLATE_CUBIC;
    return nfi_require(c, mode >= NF_INTERPOLATE_NEAREST && mode <= NF_INTERPOLATE_AREA, NF_ERR_ARGUMENT,
                       "%s: unknown mode %d; use NF_INTERPOLATE_NEAREST, _NEAREST_EXACT, _LINEAR, _CUBIC or _AREA", op,
                       mode) &&
           nfi_check_flags(c, op, flags, NF_ALIGN_CORNERS | NF_ANTIALIAS) &&
           nfi_require(c, blends || !flags, NF_ERR_ARGUMENT,
                       "%s: NF_ALIGN_CORNERS and NF_ANTIALIAS are for the linear and cubic modes only", op) &&
           nfi_check_dtype(c, op, "x", dtype,
                           mode <= NF_INTERPOLATE_NEAREST_EXACT ? NFI_FLOATS | 1U << NF_U8 | 1U << NF_BOOL
                                                                : NFI_FLOATS);
}

/* Gives the filters of the depth, the height and the width, and the result's shape. */
static bool read_filters(nf_ctx *c, const int64_t *lengths, int nlengths, nf_interpolation mode,
                         const nf_interpolate_opts *opts, nfi_view *shape, nfi_filter *filters) {
    const nfi_view x = *shape;
    const int axes = x.ndim - 2;
    if (!nfi_check_list(c, op, lengths, nlengths) ||
        !nfi_require(c, axes >= 1 && axes <= MOST_AXES && (nlengths == axes || nlengths == 0), NF_ERR_SHAPE,
                     "%s: x is %s, with %d new lengths; it must be [batch, channels] and one to three more axes, each "
                     "of which needs a length or a scale",
                     op, NFI_SHAPE(&x), nlengths))
        return false;
    for (int i = 0; i < MOST_AXES; i++) {
        filters[i] = unchanged(1);
        if (!nfi_check_range(c, op, "a scale", opts->scale[i], 0, i < axes ? DBL_MAX : 0))
            return false;
    }
    for (int i = 0; i < axes; i++) {
        const double in = (double)x.dims[2 + i], scale = opts->scale[i];
        const double out = nlengths ? (double)lengths[i] : floor(in * scale);
        if (!nfi_require(c, in >= 1 && in <= LONGEST && out >= 1 && out <= LONGEST, NF_ERR_SHAPE,
                         "%s: axis %d of x %s cannot be resized to %.0f; both lengths must be from 1 to 2^30", op,
                         2 + i, NFI_SHAPE(&x), out) ||
            !nfi_require(c, scale == 0 || scale * LONGEST >= 1, NF_ERR_ARGUMENT,
                         "%s: a scale is %g, but must be 0 or at least 2^-30", op, scale))
            return false;
        shape->dims[2 + i] = (int64_t)out;
        filters[MOST_AXES - axes + i] = filter_for(mode, opts->flags, axes, (int)in, (int)out, scale);
    }
    return nfi_check_dims(c, op, shape->dims, shape->ndim);
}

/* Channels that are innermost stay so, as the op's lanes. */
static nf_tensor *resize(nf_ctx *c, nf_tensor *x, const nfi_filter *filters, const nfi_view *shape) {
    const nfi_filter depth = filters[0], height = filters[1], width = filters[2];
    const int64_t batch = shape->dims[0], channels = shape->dims[1], planes = batch * channels;
    if (!x)
        return NULL;
    if (shape->ndim == 4 && nfi_prefers_channels_last(nfi_view_of(x))) {
        x = resample(c, nf_permute(c, x, NF_DIMS(0, 2, 3, 1)), batch, height, width, channels);
        return nf_permute(c, x, NF_DIMS(0, 3, 1, 2));
    }
    x = resample(c, x, planes * depth.in, height, width, 1);
    if (shape->ndim == 5)
        x = resample(c, x, planes, depth, unchanged(1), (int64_t)height.out * width.out);
    return nfi_shape_result(c, x, shape->dims, shape->ndim);
}

nf_tensor *nf_interpolate(nf_ctx *c, nf_tensor *x, const int64_t *lengths, int nlengths, nf_interpolation mode,
                          const nf_interpolate_opts *opts) {
    mode = nfi_or_default(mode, NF_INTERPOLATE_NEAREST);
    nf_interpolate_opts o;
    if (!nfi_check_tensor(c, op, "x", x) || !nfi_read_options(c, op, opts, &o, sizeof o))
        return NULL;
    nfi_view shape = *nfi_view_of(x);
    nfi_filter filters[MOST_AXES];
    if (!check_mode(c, mode, o.flags, shape.dtype) || !read_filters(c, lengths, nlengths, mode, &o, &shape, filters))
        return NULL;
    const nf_scope scope = nf_scope_begin(c);
    if (nfi_is_float(shape.dtype))
        return nf_scope_end(c, scope, resize(c, x, filters, &shape));
    return nf_scope_end(c, scope, nf_cast(c, resize(c, nf_cast(c, x, NF_F32), filters, &shape), shape.dtype));
}
