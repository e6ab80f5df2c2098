#include "dist/share.h"

enum { ALIGNMENT = 8 }; /* elements: 16 bytes of a half type */

/* 0 if the tensor is not shared out. */
static int64_t run_length(const nf_comm *comm, int64_t elements) {
    return comm && comm->size > 1 ? elements / comm->size / ALIGNMENT * ALIGNMENT : 0;
}

nfi_share nfi_share_of(const nf_comm *comm, int64_t elements) {
    const int64_t run = run_length(comm, elements);
    if (run == 0)
        return (nfi_share){0, elements};
    return (nfi_share){comm->rank * run, comm->rank == comm->size - 1 ? elements - comm->rank * run : run};
}

size_t nfi_share_gather(const nf_comm *comm, const nfi_view *whole, nfi_transfer *transfers) {
    const int64_t elements = nfi_view_numel(whole), run = run_length(comm, elements);
    if (run == 0)
        return 0;
    const int64_t run_bytes = run * (int64_t)nf_dtype_size(whole->dtype), left = elements - comm->size * run;
    char *data = whole->data, *rest = data + comm->size * run_bytes;
    transfers[0] =
        (nfi_transfer){NFI_ALL_GATHER, whole->dtype, .src = data + comm->rank * run_bytes, .dst = data, .count = run};
    transfers[1] =
        (nfi_transfer){NFI_BROADCAST, whole->dtype, .root = comm->size - 1, .src = rest, .dst = rest, .count = left};
    return left > 0 ? 2 : 1;
}
