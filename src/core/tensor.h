/* The tensor handle: a view, the storage under it, and where its gradient goes. */
#ifndef NFI_CORE_TENSOR_H
#define NFI_CORE_TENSOR_H

#include "core/storage.h"

#include <neuralforge/context.h>
#include <neuralforge/tensor.h>

/* The head of an autograd node, which is all that the core needs to keep one alive. */
typedef struct nfi_origin {
    atomic_int references;
    void (*destroy)(struct nfi_origin *origin);
    bool frozen; /* a parameter that needs no gradient for now */
} nfi_origin;

struct nf_tensor {
    atomic_int references;
    nfi_storage *storage;
    nfi_view view;
    bool read_only;
    bool is_param;
    nfi_origin *origin; /* NULL unless it needs gradients */
    int output;         /* which of the origin's outputs it is */
    size_t slot;        /* its place among the tensors of the context that made it */
};

/* These two return a handle in no scope: the caller releases it, or passes it to nfi_adopt. On failure the context
 * holds the error. `layout` gives the dtype, shape and strides of new, uninitialised memory, and has no gaps. */
nf_tensor *nfi_tensor_new(nf_ctx *c, const nfi_view *layout);
nf_tensor *nfi_tensor_alias(nf_ctx *c, const nf_tensor *base, const nfi_view *view);

/* Makes t's gradient go where that of `source` goes, if grad mode is on. Returns t, which may be NULL. */
nf_tensor *nfi_tensor_share_origin(const nf_ctx *c, nf_tensor *t, const nf_tensor *source);

/* Whether a tensor of these lengths, none of them negative, has a size that fits every count and offset. */
bool nfi_dims_fit(const int64_t *dims, int ndim);

static inline bool nfi_needs_grad(const nf_tensor *t) {
    return t && t->origin && !t->origin->frozen;
}

static inline nfi_device *nfi_tensor_device(const nf_tensor *t) {
    return t->storage->home->device;
}

#endif
