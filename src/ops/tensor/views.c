/* Views, casts and copies. */
#include "base/integer.h"
#include "dispatch/autocast.h"
#include "dispatch/launch.h"
#include "ops/common.h"

static nf_tensor *read_only(nf_tensor *t) {
    if (t)
        nfi_at(t)->read_only = true;
    return t;
}

/* Hands out a copy of x, or another handle on it, whose gradient is x's. */
static nf_tensor *stand_in(nf_ctx *c, nf_tensor *t, const nf_tensor *x) {
    return nfi_adopt(c, nfi_tensor_share_origin(c, t, x));
}

nf_tensor *nf_cast(nf_ctx *c, nf_tensor *x, nf_dtype dtype) {
    if (!nfi_check_tensor(c, "cast", "x", x) || !nfi_check_dtype(c, "cast", "the dtype", dtype, NFI_STORED))
        return NULL;
    return stand_in(c,
                    dtype == nfi_view_of(x)->dtype ? read_only(nfi_tensor_alias(c, x, nfi_view_of(x)))
                                                   : nfi_converted(c, x, dtype),
                    x);
}

nf_tensor *nf_clone(nf_ctx *c, nf_tensor *x) {
    return nfi_check_tensor(c, "clone", "x", x) ? stand_in(c, nfi_dense_copy(c, x, nfi_view_of(x)->dtype), x) : NULL;
}

nf_tensor *nf_contiguous(nf_ctx *c, nf_tensor *x) {
    if (!nfi_check_tensor(c, "contiguous", "x", x))
        return NULL;
    const nfi_view dense =
        nfi_view_dense(nfi_view_of(x)->data, nfi_view_of(x)->dtype, nfi_view_of(x)->dims, nfi_view_of(x)->ndim);
    return read_only(nfi_view_is_contiguous(nfi_view_of(x)) ? stand_in(c, nfi_tensor_alias(c, x, &dense), x)
                                                            : nf_clone(c, x));
}

nf_tensor *nf_detach(nf_ctx *c, nf_tensor *x) {
    return nfi_check_tensor(c, "detach", "x", x) ? nfi_apply_view(c, x, nfi_view_of(x), NULL, NULL) : NULL;
}

static void reshape_derivative(nf_ctx *c, nfi_gradients *g) {
    g->din[0] = nf_reshape(c, g->dout[0], g->shape[0]->dims, g->shape[0]->ndim);
}

nfi_node *nfi_node_before_reshapes(const nf_tensor *x) {
    nfi_node *node = nfi_node_of(x);
    while (node->derivative == reshape_derivative)
        node = node->in[0].source;
    return node;
}

/* Fills in the one length that may be -1. */
static bool resolve_shape(nf_ctx *c, const nfi_view *from, const int64_t *dims, int ndim, nfi_view *to) {
    int unknown = -1;
    to->ndim = ndim;
    for (int i = 0; i < ndim; i++) {
        if (dims[i] == -1 && !nfi_require(c, unknown < 0, NF_ERR_SHAPE, "reshape: only one length of %s may be -1",
                                          nfi_format_dims(dims, ndim).text))
            return false;
        unknown = dims[i] == -1 ? i : unknown;
        to->dims[i] = dims[i] == -1 ? 1 : dims[i];
    }
    if (!nfi_check_dims(c, "reshape", to->dims, ndim))
        return false;
    const int64_t count = nfi_view_numel(from), known = nfi_view_numel(to);
    if (unknown >= 0 && known > 0)
        to->dims[unknown] = count / known;
    return nfi_require(c, nfi_view_numel(to) == count && (unknown < 0 || known > 0), NF_ERR_SHAPE,
                       "reshape: the shape %s, of %" PRId64 " elements, cannot become %s", NFI_SHAPE(from), count,
                       nfi_format_dims(dims, ndim).text);
}

nf_tensor *nf_reshape_writable(nf_ctx *c, nf_tensor *x, const int64_t *dims, int ndim) {
    nfi_view shape = {0};
    if (!nfi_check_tensor(c, "reshape", "x", x) || !nfi_check_list(c, "reshape", dims, ndim) ||
        !resolve_shape(c, nfi_view_of(x), dims, ndim, &shape))
        return NULL;
    nfi_view view = *nfi_view_of(x);
    if (nfi_view_reshape(&view, shape.dims, ndim))
        return nfi_apply_view(c, x, &view, reshape_derivative, NULL);
    nf_tensor *copy = nfi_conform(c, x, nfi_view_of(x)->dtype, true);
    nf_tensor *result = nfi_shape_result(c, copy, shape.dims, ndim);
    nfi_release(copy);
    return result;
}

nf_tensor *nf_reshape(nf_ctx *c, nf_tensor *x, const int64_t *dims, int ndim) {
    return read_only(nf_reshape_writable(c, x, dims, ndim));
}

nf_tensor *nfi_shape_result(nf_ctx *c, nf_tensor *result, const int64_t *dims, int ndim) {
    if (!nfi_healthy(c))
        return NULL;
    const nfi_view view = nfi_view_dense(nfi_view_of(result)->data, nfi_view_of(result)->dtype, dims, ndim);
    return nfi_apply_view(c, result, &view, reshape_derivative, NULL);
}

nf_tensor *nf_squeeze(nf_ctx *c, nf_tensor *x, int axis) {
    if (!nfi_check_tensor(c, "squeeze", "x", x) || !nfi_check_axis(c, "squeeze", nfi_view_of(x), axis, &axis))
        return NULL;
    nfi_view view = *nfi_view_of(x);
    if (view.ndim > 0 && view.dims[axis] == 1) {
        view.ndim--;
        for (int i = axis; i < view.ndim; i++)
            nfi_view_transpose(&view, i, i + 1);
    }
    return nfi_apply_view(c, x, &view, reshape_derivative, NULL);
}

bool nfi_check_new_axis(nf_ctx *c, const char *op, const nfi_view *view, int axis, int *index) {
    const int rank = view->ndim + 1;
    *index = axis < 0 ? axis + rank : axis;
    return nfi_require(c, rank <= NF_MAX_DIMS, NF_ERR_SHAPE, "%s: the shape %s has %d axes, and can have no more", op,
                       NFI_SHAPE(view), NF_MAX_DIMS) &&
           nfi_require(c, *index >= 0 && *index < rank, NF_ERR_SHAPE,
                       "%s: axis %d is no place for a new axis in the shape %s; use %d to %d", op, axis,
                       NFI_SHAPE(view), -rank, rank - 1);
}

nf_tensor *nf_unsqueeze(nf_ctx *c, nf_tensor *x, int axis) {
    if (!nfi_check_tensor(c, "unsqueeze", "x", x) || !nfi_check_new_axis(c, "unsqueeze", nfi_view_of(x), axis, &axis))
        return NULL;
    nfi_view view = *nfi_view_of(x);
    view.dims[view.ndim] = 1;
    view.strides[view.ndim] = axis < view.ndim ? view.dims[axis] * view.strides[axis] : 1;
    for (int i = view.ndim++; i > axis; i--)
        nfi_view_transpose(&view, i, i - 1);
    return nfi_apply_view(c, x, &view, reshape_derivative, NULL);
}

static void permute_derivative(nf_ctx *c, nfi_gradients *g) {
    int64_t inverse[NF_MAX_DIMS];
    for (int i = 0; i < g->shape[0]->ndim; i++)
        inverse[g->attrs->axes[i]] = i;
    g->din[0] = nf_permute(c, g->dout[0], inverse, g->shape[0]->ndim);
}

nf_tensor *nf_permute(nf_ctx *c, nf_tensor *x, const int64_t *axes, int naxes) {
    if (!nfi_check_tensor(c, "permute", "x", x) || !nfi_check_list(c, "permute", axes, naxes))
        return NULL;
    nfi_view view = *nfi_view_of(x);
    nfi_attrs attrs = {0};
    unsigned seen = 0;
    for (int i = 0, axis = 0; i < naxes; i++) {
        if (!nfi_check_axis(c, "permute", nfi_view_of(x), axes[i], &axis))
            return NULL;
        seen |= 1U << axis;
        attrs.axes[i] = (int8_t)axis;
        view.dims[i] = nfi_view_of(x)->dims[axis];
        view.strides[i] = nfi_view_of(x)->strides[axis];
    }
    if (naxes != view.ndim || seen != (1U << view.ndim) - 1)
        return nfi_refuse(c, NF_ERR_SHAPE, "permute: %s must name each axis of the shape %s once",
                          nfi_format_dims(axes, naxes).text, NFI_SHAPE(nfi_view_of(x)));
    return nfi_apply_view(c, x, &view, permute_derivative, &attrs);
}

nf_tensor *nf_transpose(nf_ctx *c, nf_tensor *x, int axis0, int axis1) {
    if (!nfi_check_tensor(c, "transpose", "x", x) || !nfi_check_axis(c, "transpose", nfi_view_of(x), axis0, &axis0) ||
        !nfi_check_axis(c, "transpose", nfi_view_of(x), axis1, &axis1))
        return NULL;
    int64_t axes[NF_MAX_DIMS] = {0, 1, 2, 3, 4, 5, 6, 7};
    axes[axis0] = axis1;
    axes[axis1] = axis0;
    return nf_permute(c, x, axes, nfi_view_of(x)->ndim);
}

static void slice_derivative(nf_ctx *c, nfi_gradients *g) {
    (void)c;
    g->din[0] = g->dout[0];
    g->sliced = true;
}

static int64_t clamp_bound(int64_t bound, int64_t length) {
    return bound < 0 ? nfi_max(bound + length, 0) : nfi_min(bound, length);
}

nf_tensor *nf_slice(nf_ctx *c, nf_tensor *x, int axis, int64_t start, int64_t stop, int64_t step) {
    if (!nfi_check_tensor(c, "slice", "x", x) ||
        !nfi_require(c, nfi_view_of(x)->ndim > 0, NF_ERR_SHAPE, "slice: a scalar, of shape [], has no axis to slice") ||
        !nfi_check_axis(c, "slice", nfi_view_of(x), axis, &axis) ||
        !nfi_require(c, step > 0, NF_ERR_ARGUMENT, "slice: the step is %" PRId64 ", but must be positive", step))
        return NULL;
    nfi_view view = *nfi_view_of(x);
    start = clamp_bound(start, view.dims[axis]);
    stop = clamp_bound(stop, view.dims[axis]);
    nfi_view_slice(&view, axis, start, nfi_ceil_div(nfi_max(stop - start, 0), step), step);
    return nfi_apply_view(c, x, &view, slice_derivative, &(nfi_attrs){.slice = {axis, start, step}});
}

static bool check_lengths(nf_ctx *c, const nfi_view *x, int axis, const int64_t *lengths, int count) {
    int64_t left = x->dims[axis];
    if (!lengths)
        return nfi_require(c, left % count == 0, NF_ERR_SHAPE,
                           "split: axis %d of the shape %s has no %d equal parts; give their lengths", axis,
                           NFI_SHAPE(x), count);
    for (int i = 0; i < count; left -= lengths[i++])
        if (!nfi_require(c, lengths[i] >= 0 && lengths[i] <= left && (i < count - 1 || lengths[i] == left),
                         NF_ERR_SHAPE,
                         "split: part %d has the length %" PRId64 ", where %" PRId64
                         " are left of axis %d of the shape %s; the lengths must add up to the axis's",
                         i, lengths[i], left, axis, NFI_SHAPE(x)))
            return false;
    return true;
}

nf_status nf_split(nf_ctx *c, nf_tensor *x, int axis, const int64_t *lengths, int count, nf_tensor **parts) {
    const char *op = "split";
    if (nfi_check_tensor(c, op, "x", x) && nfi_check_pointer(c, op, "parts", parts) &&
        nfi_require(c, count > 0, NF_ERR_ARGUMENT, "%s: count is %d, but must be positive", op, count) &&
        nfi_require(c, nfi_view_of(x)->ndim > 0, NF_ERR_SHAPE, "%s: a scalar, of shape [], has no axis to split", op) &&
        nfi_check_axis(c, op, nfi_view_of(x), axis, &axis) && check_lengths(c, nfi_view_of(x), axis, lengths, count)) {
        int64_t start = 0;
        for (int i = 0; i < count; i++) {
            const int64_t stop = start + (lengths ? lengths[i] : nfi_view_of(x)->dims[axis] / count);
            parts[i] = nf_slice(c, x, axis, start, stop, 1);
            start = stop;
        }
    }
    for (int i = 0; parts && !nfi_healthy(c) && i < count; i++)
        parts[i] = NULL;
    return nf_check(c);
}

static void expand_derivative(nf_ctx *c, nfi_gradients *g) {
    (void)c;
    g->din[0] = g->dout[0];
}

nf_tensor *nf_expand(nf_ctx *c, nf_tensor *x, const int64_t *dims, int ndim) {
    if (!nfi_check_tensor(c, "expand", "x", x) || !nfi_check_list(c, "expand", dims, ndim))
        return NULL;
    nfi_view view = *nfi_view_of(x);
    int64_t lengths[NF_MAX_DIMS] = {0};
    for (int i = 0, own = view.ndim - ndim; i < ndim; i++, own++)
        lengths[i] = dims[i] == -1 && own >= 0 ? view.dims[own] : dims[i];
    if (!nfi_check_dims(c, "expand", lengths, ndim) ||
        !nfi_require(c, nfi_view_broadcast(&view, lengths, ndim), NF_ERR_SHAPE,
                     "expand: the shape %s does not broadcast to %s; only an axis of length 1 can grow",
                     NFI_SHAPE(nfi_view_of(x)), nfi_format_dims(dims, ndim).text))
        return NULL;
    return read_only(nfi_apply_view(c, x, &view, expand_derivative, NULL));
}
