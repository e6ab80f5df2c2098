#include "core/view.h"

#include "base/integer.h"

#include <inttypes.h>
#include <stdio.h>

nfi_view nfi_view_dense(void *data, nf_dtype dtype, const int64_t *dims, int ndim) {
    nfi_view v = {.data = data, .dtype = dtype, .ndim = ndim};
    int64_t stride = 1;
    for (int i = ndim - 1; i >= 0; i--) {
        v.dims[i] = dims[i];
        v.strides[i] = stride;
        stride *= nfi_max(dims[i], 1);
    }
    return v;
}

/* Lists the axes longer than 1, outermost in memory first, and returns their number. Ties keep their order. */
static int axes_by_stride(const nfi_view *v, int *order) {
    int count = 0;
    for (int axis = 0; axis < v->ndim; axis++) {
        if (v->dims[axis] == 1)
            continue;
        int place = count++;
        for (; place > 0 && v->strides[order[place - 1]] < v->strides[axis]; place--)
            order[place] = order[place - 1];
        order[place] = axis;
    }
    return count;
}

nfi_view nfi_view_dense_like(const nfi_view *like, nf_dtype dtype) {
    int order[NF_MAX_DIMS];
    const int count = axes_by_stride(like, order);
    if (count <= 1 || like->strides[order[count - 1]] == 0) /* a broadcast axis has no place in memory to follow */
        return nfi_view_dense(NULL, dtype, like->dims, like->ndim);
    nfi_view v = nfi_view_dense(NULL, dtype, like->dims, like->ndim);
    int64_t stride = 1;
    for (int i = count - 1; i >= 0; i--) {
        v.strides[order[i]] = stride;
        stride *= nfi_max(v.dims[order[i]], 1);
    }
    return v;
}

int64_t nfi_view_rows(const nfi_view *v) {
    int64_t rows = 1;
    for (int i = 0; i + 1 < v->ndim; i++)
        rows *= v->dims[i];
    return rows;
}

int64_t nfi_view_width(const nfi_view *v) {
    return v->ndim ? v->dims[v->ndim - 1] : 1;
}

int64_t nfi_view_numel(const nfi_view *v) {
    return nfi_view_rows(v) * nfi_view_width(v);
}

bool nfi_view_is_contiguous(const nfi_view *v) {
    int64_t stride = 1;
    for (int i = v->ndim - 1; i >= 0; i--) {
        if (v->dims[i] != 1 && v->strides[i] != stride)
            return nfi_view_numel(v) == 0;
        stride *= v->dims[i];
    }
    return true;
}

bool nfi_view_same_shape(const nfi_view *a, const nfi_view *b) {
    if (a->ndim != b->ndim)
        return false;
    for (int i = 0; i < a->ndim; i++)
        if (a->dims[i] != b->dims[i])
            return false;
    return true;
}

bool nfi_views_alike(const nfi_view *a, const nfi_view *b) {
    if (a->dtype != b->dtype || !nfi_view_same_shape(a, b))
        return false;
    for (int i = 0; i < a->ndim; i++)
        if (a->dims[i] > 1 && a->strides[i] != b->strides[i])
            return false;
    return true;
}

bool nfi_view_broadcast(nfi_view *v, const int64_t *dims, int ndim) {
    const int added = ndim - v->ndim;
    if (added < 0)
        return false;
    nfi_view result = {.data = v->data, .dtype = v->dtype, .ndim = ndim};
    for (int i = 0; i < ndim; i++) {
        result.dims[i] = dims[i];
        if (i >= added && v->dims[i - added] == dims[i])
            result.strides[i] = v->strides[i - added];
        else if (i >= added && v->dims[i - added] != 1)
            return false;
    }
    *v = result;
    return true;
}

bool nfi_view_merge_shape(nfi_view *v, const nfi_view *other) {
    const int ndim = v->ndim > other->ndim ? v->ndim : other->ndim;
    int64_t dims[NF_MAX_DIMS];
    for (int back = 1; back <= ndim; back++) {
        const int64_t a = back <= v->ndim ? v->dims[v->ndim - back] : 1;
        const int64_t b = back <= other->ndim ? other->dims[other->ndim - back] : 1;
        if (a != b && a != 1 && b != 1)
            return false;
        dims[ndim - back] = a == 1 ? b : a;
    }
    *v = nfi_view_dense(NULL, v->dtype, dims, ndim);
    return true;
}

/* Works from the innermost axis out. Neighbouring old axes with no gap between them form a run, and each new axis must
 * lie within one run. */
bool nfi_view_reshape(nfi_view *v, const int64_t *dims, int ndim) {
    nfi_view result = nfi_view_dense(v->data, v->dtype, dims, ndim);
    if (nfi_view_is_contiguous(v)) {
        *v = result;
        return true;
    }
    int old = v->ndim - 1;
    int64_t run = 1, stride = 1; /* what is left of the current run, and the stride of its next axis */
    for (int i = ndim - 1; i >= 0; i--) {
        for (; run % dims[i] != 0; old--) {
            if (old < 0 || (v->dims[old] != 1 && run != 1 && v->strides[old] != run * stride))
                return false;
            if (run == 1)
                stride = v->strides[old];
            run *= v->dims[old];
        }
        result.strides[i] = stride;
        stride *= dims[i];
        run /= dims[i];
    }
    *v = result;
    return true;
}

void nfi_view_transpose(nfi_view *v, int axis0, int axis1) {
    const int64_t length = v->dims[axis0], stride = v->strides[axis0];
    v->dims[axis0] = v->dims[axis1];
    v->strides[axis0] = v->strides[axis1];
    v->dims[axis1] = length;
    v->strides[axis1] = stride;
}

void nfi_view_slice(nfi_view *v, int axis, int64_t start, int64_t length, int64_t step) {
    v->dims[axis] = length;
    if (nfi_view_numel(v) > 0)
        v->data = (char *)v->data + start * v->strides[axis] * (int64_t)nf_dtype_size(v->dtype);
    if (length > 1)
        v->strides[axis] *= step;
}

bool nfi_view_join(nfi_view *both, const nfi_view *first, const nfi_view *second, int axis) {
    const int64_t bytes = first->dims[axis] * first->strides[axis] * (int64_t)nf_dtype_size(first->dtype);
    if (first->dtype != second->dtype || first->ndim != second->ndim ||
        (uintptr_t)second->data - (uintptr_t)first->data != (uintptr_t)bytes)
        return false;
    for (int i = 0; i < first->ndim; i++)
        if ((i != axis && first->dims[i] != second->dims[i]) ||
            (second->dims[i] > 1 && first->strides[i] != second->strides[i]))
            return false;
    const int64_t length = first->dims[axis] + second->dims[axis];
    *both = *first;
    both->dims[axis] = length;
    return true;
}

nfi_view nfi_view_around(const nfi_view *v, int axis) {
    int64_t dims[3] = {1, 1, 1};
    for (int i = 0; i < v->ndim; i++)
        dims[(i >= axis) + (i > axis)] *= v->dims[i];
    return nfi_view_dense(v->data, v->dtype, dims, 3);
}

nfi_view nfi_view_lines(const nfi_view *table, int axis, const nfi_view *indices) {
    nfi_view lines = *table;
    for (int i = 0; i < lines.ndim; i++)
        lines.dims[i] = indices->dims[i];
    lines.strides[axis] = 0;
    return lines;
}

nfi_shape_text nfi_format_dims(const int64_t *dims, int ndim) {
    nfi_shape_text shape = {"["};
    size_t used = 1;
    for (int i = 0; i < ndim; i++)
        used += (size_t)snprintf(shape.text + used, sizeof shape.text - used, "%s%" PRId64, i ? ", " : "", dims[i]);
    shape.text[used] = ']';
    return shape;
}

nfi_loop nfi_loop_over(const nfi_view *const *views, int count) {
    int order[NF_MAX_DIMS];
    const int axes = axes_by_stride(views[0], order);
    nfi_loop loop = {.ndim = 0};
    for (int i = 0; i < axes; i++) {
        const int axis = order[i];
        const int64_t length = views[0]->dims[axis];
        bool merges = loop.ndim > 0;
        for (int k = 0; merges && k < count; k++)
            merges = loop.strides[k][loop.ndim - 1] == length * views[k]->strides[axis];
        if (!merges)
            loop.dims[loop.ndim++] = 1;
        loop.dims[loop.ndim - 1] *= length;
        for (int k = 0; k < count; k++)
            loop.strides[k][loop.ndim - 1] = views[k]->strides[axis];
    }
    if (loop.ndim == 0) {
        loop.dims[loop.ndim++] = 1;
        for (int k = 0; k < count; k++)
            loop.strides[k][0] = 1;
    }
    return loop;
}
