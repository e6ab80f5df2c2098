#ifndef NFI_INTEROP_WRAP_H
#define NFI_INTEROP_WRAP_H

#include "core/context.h"

#include <neuralforge/interop.h>

/* The arguments of nf_wrap. */
typedef struct {
    nf_dtype dtype;
    int ndim;
    const int64_t *dims, *strides;
    void *data;
    nf_deleter deleter;
    void *user;
    uint32_t flags;
    nfi_storage *own; /* the storage that holds the data, if the library itself exported it */
} nfi_foreign;

nf_tensor *nfi_wrap(nf_ctx *c, const char *op, const nfi_foreign *foreign);

#endif
