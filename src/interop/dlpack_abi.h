/* The layout that the DLPack specification fixes for major version 1. */
#ifndef NFI_INTEROP_DLPACK_ABI_H
#define NFI_INTEROP_DLPACK_ABI_H

#include <stdint.h>

enum { NFI_DL_MAJOR = 1, NFI_DL_MINOR = 0 };
enum { NFI_DL_CPU = 1, NFI_DL_CUDA = 2, NFI_DL_CUDA_HOST = 3, NFI_DL_CUDA_MANAGED = 13 };
enum { NFI_DL_INT = 0, NFI_DL_UINT = 1, NFI_DL_FLOAT = 2, NFI_DL_BFLOAT = 4, NFI_DL_BOOL = 6 };
enum { NFI_DL_READ_ONLY = 1, NFI_DL_IS_COPIED = 2 };

typedef struct {
    void *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides; /* in elements; NULL strides mean row-major */
    uint64_t byte_offset;
} nfi_dl_tensor;

typedef struct nfi_dl_legacy {
    nfi_dl_tensor tensor;
    void *manager;
    void (*deleter)(struct nfi_dl_legacy *self);
} nfi_dl_legacy;

/* Under another major version, only the fields up to the deleter may be read. */
typedef struct nfi_dl_versioned {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(struct nfi_dl_versioned *self);
    uint64_t flags;
    nfi_dl_tensor tensor;
} nfi_dl_versioned;

#endif
