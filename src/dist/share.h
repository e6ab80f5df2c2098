/* How the elements of a dense tensor are shared out among ranks: in equal runs, aligned for vector loads, with the few
 * left over going to the last rank. Of a tensor too small for that, every rank has the whole. */
#ifndef NFI_DIST_SHARE_H
#define NFI_DIST_SHARE_H

#include "dist/comm.h"

typedef struct {
    int64_t first, count;
} nfi_share;

/* This rank's. comm is nullable. */
nfi_share nfi_share_of(const nf_comm *comm, int64_t elements);

/* Writes the transfers, at most NFI_SHARE_TRANSFERS, that fill in the other ranks' shares. Returns how many. */
enum { NFI_SHARE_TRANSFERS = 2 };
size_t nfi_share_gather(const nf_comm *comm, const nfi_view *whole, nfi_transfer *transfers);

#endif
