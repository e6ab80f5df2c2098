/* Reading and writing diagonals, windows, and views that are given by strides. */
#include "import/aten/aten.h"

/* Each element's place in row-major order. A view of these says where its values go in x. */
static nf_tensor *places_in(nf_ctx *c, const nf_tensor *x) {
    return nfi_reshape_as(c, nfi_iota(c, nf_numel(x)), x);
}

static nf_tensor *write_at(nf_ctx *c, nf_tensor *x, nf_tensor *places, nf_tensor *values) {
    values = nfi_along_axis(c, nfi_as(c, values, nf_tensor_dtype(x)), 0, 1);
    return nfi_reshape_as(c, nf_scatter(c, nfi_along_axis(c, x, 0, 1), 0, nfi_along_axis(c, places, 0, 1), values), x);
}

/* ---- Diagonals ---- */

static int64_t offset_of(const nfi_node_call *call) {
    return nfi_max(nfi_arg_int(call, "offset", nfi_arg_int(call, "diagonal", 0)), -INT64_MAX);
}

static nf_tensor *diagonal(const nfi_node_call *call, nf_tensor *x) {
    nf_ctx *c = call->c;
    const int last = nfi_rank(x) - 1, a = nfi_aten_axis(call, x, nfi_arg_int(call, "dim1", 0));
    const int b = nfi_aten_axis(call, x, nfi_arg_int(call, "dim2", 1));
    const int64_t offset = offset_of(call);
    if (!nfi_aten_require(call, a != b, "dim1 and dim2 are the same axis"))
        return NULL;
    x = nfi_move_axis(c, nfi_move_axis(c, x, a, last), b - (b > a), last);
    x = nf_slice(c, x, offset < 0 ? -2 : -1, offset < 0 ? -offset : offset, INT64_MAX, 1);
    const int64_t side = nfi_min(nf_dim(x, -2), nf_dim(x, -1));
    x = nf_slice(c, nf_slice(c, x, -2, 0, side, 1), -1, 0, side, 1);
    return nf_slice(c, nfi_merge_axes(c, x, last - 1, last + 1), -1, 0, INT64_MAX, side + 1);
}

nf_tensor *nfi_aten_diagonal(nfi_node_call *call) {
    return diagonal(call, nfi_aten_self(call));
}

nf_tensor *nfi_aten_trace(nfi_node_call *call) {
    return nf_sum(call->c, nfi_aten_diagonal(call), NF_ALL_AXES, 0);
}

nf_tensor *nfi_aten_diagonal_scatter(nfi_node_call *call) {
    nf_tensor *x = nfi_aten_self(call);
    return write_at(call->c, x, diagonal(call, places_in(call->c, x)), nfi_aten_tensor_at(call, 1));
}

nf_tensor *nfi_aten_fill_diagonal(nfi_node_call *call) {
    nf_ctx *c = call->c;
    nf_tensor *x = nfi_aten_self(call);
    if (!nfi_aten_require(call, nfi_rank(x) == 2 && !nfi_arg_bool(call, "wrap", false),
                          "wrapping, or a self that is not a matrix, is not supported"))
        return NULL;
    return nf_where(c, nf_eye(c, NF_BOOL, nf_dim(x, 0), nf_dim(x, 1)),
                    nfi_aten_filler(call, nfi_arg(call, "fill_value"), nf_tensor_dtype(x)), x);
}

/* The last axis becomes the diagonal of a matrix. */
nf_tensor *nfi_aten_diag_embed(nfi_node_call *call) {
    nf_ctx *c = call->c;
    nf_tensor *x = nfi_aten_self(call);
    const int64_t above = nfi_max(offset_of(call), 0), below = nfi_max(-offset_of(call), 0), length = nf_dim(x, -1);
    x = nf_where(c, nf_eye(c, NF_BOOL, length, length), nf_unsqueeze(c, x, -1), nfi_scalar_like(c, x, 0));
    if (above || below)
        x = nf_pad(c, x, NF_DIMS(above, below, below, above), NF_PAD_CONSTANT, 0);
    const int last = nfi_rank(x) - 1, a = nfi_aten_axis(call, x, nfi_arg_int(call, "dim1", -2));
    const int b = nfi_aten_axis(call, x, nfi_arg_int(call, "dim2", -1));
    if (!nfi_aten_require(call, a != b, "dim1 and dim2 are the same axis"))
        return NULL;
    return nfi_move_axis(c, nfi_move_axis(c, x, last - 1, a - (a > b)), last, b);
}

nf_tensor *nfi_aten_diag(nfi_node_call *call) {
    return (nfi_rank(nfi_aten_self(call)) == 1 ? nfi_aten_diag_embed : nfi_aten_diagonal)(call);
}

/* ---- Windows ---- */

nf_tensor *nfi_aten_windows(nfi_node_call *call) {
    nf_tensor *x = nfi_aten_self(call);
    return nf_sliding_windows(call->c, x, nfi_aten_axis(call, x, nfi_arg_int(call, "dimension", 0)),
                              nfi_arg_int(call, "size", 0), nfi_arg_int(call, "step", 0));
}

/* Adds each window back in its place. */
nf_tensor *nfi_aten_unfold_backward(nfi_node_call *call) {
    nf_ctx *c = call->c;
    const nfi_ints dims = nfi_aten_ints(call, "input_sizes");
    nf_tensor *windows = nfi_aten_self(call), *y = nf_zeros(c, nf_tensor_dtype(windows), dims.at, dims.n);
    nf_tensor *places = nf_sliding_windows(c, places_in(c, y), nfi_aten_dim(call, y, 0), nfi_arg_int(call, "size", 0),
                                           nfi_arg_int(call, "step", 0));
    nf_tensor *sums = nf_scatter_add(c, nfi_along_axis(c, y, 0, 1), 0, nfi_along_axis(c, places, 0, 1),
                                     nfi_along_axis(c, windows, 0, 1));
    return nfi_reshape_as(c, sums, y);
}

/* ---- Strides ---- */

/* x's elements in the order of PyTorch's memory, or NULL if they had gaps or overlapped there. */
static nf_tensor *as_in_memory(nf_ctx *c, nf_tensor *x, const int64_t *strides) {
    const nfi_ints dims = nfi_dims_of(x);
    int64_t order[NF_MAX_DIMS], covered = 1;
    unsigned placed = 0;
    for (int place = dims.n - 1; place >= 0; place--) {
        int axis = 0;
        while (axis < dims.n && (placed >> axis & 1 || (dims.at[axis] > 1 && strides[axis] != covered)))
            axis++;
        if (axis == dims.n)
            return NULL;
        order[place] = axis;
        placed |= 1U << axis;
        covered *= dims.at[axis];
    }
    return nfi_merge_axes(c, nf_permute(c, x, order, dims.n), 0, dims.n);
}

/* Gathers by PyTorch's addresses. What lies outside self cannot be reached, and is refused. */
static nf_tensor *as_strided(const nfi_node_call *call, nf_tensor *x) {
    nf_ctx *c = call->c;
    const nfi_ints dims = nfi_aten_ints(call, "size"), steps = nfi_aten_per_axis(call, "stride", dims.n, 0);
    int64_t strides[NF_MAX_DIMS], offset = 0;
    x = x && nfi_self_layout(call, strides, &offset) ? as_in_memory(c, x, strides) : NULL;
    if (!nfi_aten_require(call, x, "a self that is not known to be dense is not supported"))
        return NULL;
    const double first = (double)nfi_arg_int(call, "storage_offset", offset) - (double)offset;
    double last = first;
    bool empty = false;
    nf_tensor *places = nf_full(c, NF_I64, NF_SCALAR, first);
    for (int i = 0; i < dims.n; i++) {
        nf_tensor *along = nf_mul_scalar(c, nfi_iota(c, dims.at[i]), (double)steps.at[i]);
        places = nf_add(c, places, nfi_along_axis(c, along, i, dims.n));
        last += ((double)dims.at[i] - 1) * (double)steps.at[i];
        empty |= dims.at[i] == 0;
    }
    if (!nfi_aten_require(call, empty || (first >= 0 && last < (double)nf_numel(x)),
                          "a result that reaches outside self is not supported"))
        return NULL;
    return nf_reshape(c, nf_index_select(c, x, 0, nfi_along_axis(c, places, 0, 1)), dims.at, dims.n);
}

nf_tensor *nfi_aten_as_strided(nfi_node_call *call) {
    return as_strided(call, nfi_aten_self(call));
}

nf_tensor *nfi_aten_as_strided_scatter(nfi_node_call *call) {
    nf_tensor *x = nfi_aten_self(call);
    return write_at(call->c, x, as_strided(call, places_in(call->c, x)), nfi_aten_tensor_at(call, 1));
}
