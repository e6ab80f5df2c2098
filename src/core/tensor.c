#include "core/tensor.h"

#include "base/integer.h"
#include "core/context.h"

#include <stdlib.h>

bool nfi_dims_fit(const int64_t *dims, int ndim) {
    int64_t bytes = sizeof(double);
    for (int i = 0; i < ndim; i++)
        if (__builtin_mul_overflow(bytes, nfi_max(dims[i], 1), &bytes))
            return false;
    return true;
}

/* Takes over the caller's reference to the storage. */
static nf_tensor *new_handle(nf_ctx *c, nfi_storage *storage, const nfi_view *view) {
    nf_tensor *t = malloc(sizeof *t);
    if (!t) {
        nfi_storage_release(storage);
        return nfi_out_of_memory(c, "a tensor");
    }
    *t = (nf_tensor){.references = 1, .storage = storage, .view = *view, .slot = SIZE_MAX};
    return t;
}

nf_tensor *nfi_tensor_new(nf_ctx *c, const nfi_view *layout) {
    if (!nfi_dims_fit(layout->dims, layout->ndim))
        return nfi_refuse(c, NF_ERR_SHAPE, "a tensor of shape %s has too many elements", NFI_SHAPE(layout));
    const size_t bytes = (size_t)nfi_view_numel(layout) * nf_dtype_size(layout->dtype);
    nfi_storage *storage = nfi_storage_new(c->queue, bytes, &c->error);
    nf_tensor *t = storage ? new_handle(c, storage, layout) : NULL;
    if (t)
        t->view.data = storage->data;
    return t;
}

nf_tensor *nfi_tensor_alias(nf_ctx *c, const nf_tensor *base, const nfi_view *view) {
    nf_tensor *t = new_handle(c, nfi_storage_retain(base->storage), view);
    if (t)
        t->read_only = base->read_only;
    return t;
}

nf_tensor *nfi_tensor_share_origin(const nf_ctx *c, nf_tensor *t, const nf_tensor *source) {
    if (t && nfi_needs_grad(source) && c->grad_enabled && nfi_is_float(t->view.dtype)) {
        t->origin = source->origin;
        t->output = source->output;
        t->origin->references++;
    }
    return t;
}

nf_tensor *nf_retain(nf_tensor *t) {
    if (t)
        atomic_fetch_add_explicit(&t->references, 1, memory_order_relaxed);
    return t;
}

void nf_release(nf_tensor *t) {
    if (!t || atomic_fetch_sub(&t->references, 1) != 1)
        return;
    if (t->origin && atomic_fetch_sub(&t->origin->references, 1) == 1)
        t->origin->destroy(t->origin);
    nfi_storage_release(t->storage);
    free(t);
}

static int report_axes(const int64_t *values, int ndim, int64_t *out, int capacity) {
    for (int i = 0; out && i < ndim && i < capacity; i++)
        out[i] = values[i];
    return ndim;
}

int nf_shape(const nf_tensor *t, int64_t *dims, int capacity) {
    return t ? report_axes(t->view.dims, t->view.ndim, dims, capacity) : -1;
}

int nf_strides(const nf_tensor *t, int64_t *strides, int capacity) {
    return t ? report_axes(t->view.strides, t->view.ndim, strides, capacity) : -1;
}

int64_t nf_dim(const nf_tensor *t, int axis) {
    if (!t || axis < -t->view.ndim || axis >= t->view.ndim)
        return -1;
    return t->view.dims[axis < 0 ? axis + t->view.ndim : axis];
}

int64_t nf_numel(const nf_tensor *t) {
    return t ? nfi_view_numel(&t->view) : -1;
}

nf_dtype nf_tensor_dtype(const nf_tensor *t) {
    return t ? t->view.dtype : 0;
}

const char *nf_tensor_device(const nf_tensor *t) {
    return t ? nfi_tensor_device(t)->id : "";
}
