/* What the links through host memory share. Each transfer is copied into messages of the link's own, so they serve any
 * device, and a message that a late rank answers after the timeout lands in no tensor. */
#ifndef NFI_DIST_HOST_LINK_H
#define NFI_DIST_HOST_LINK_H

#include "core/link.h"

/* A piece of a transfer, done in place on `data`. A gather and a scatter have room there for every rank's part: the
 * first starts with this rank's in its place, and the second leaves its result at the start. */
typedef struct nfi_message {
    struct nfi_message *next;
    nfi_transfer piece;
    size_t bytes;  /* of one rank's part */
    size_t stride; /* from one rank's part to the next, on the device */
    void *request; /* NULL once it is done */
    _Alignas(16) char data[];
} nfi_message;

typedef struct nfi_host_link nfi_host_link;
struct nfi_host_link {
    nfi_link base;

    /* Both break the link if they fail. The second is called only while a message has a request. */
    nf_status (*post)(nfi_host_link *link, nfi_message *message, nfi_error *error);
    nf_status (*poll)(nfi_host_link *link, nfi_message *message, nfi_error *error);

    nfi_message *oldest, *newest; /* posted, and not yet copied out */
};

/* For the link's own table. */
nf_status nfi_host_exchange(nfi_link *base, const void *mine, void *all, size_t bytes, nfi_error *error);
nf_status nfi_host_move(nfi_link *base, nfi_queue *queue, const nfi_transfer *transfers, size_t count, bool last,
                        nfi_error *error);
void nfi_host_drop_messages(nfi_host_link *link);

/* mpi.c: a link of the processes of MPI_COMM_WORLD. */
nfi_link *nfi_mpi_join(double timeout, nfi_error *error);

/* threads.c: a link of this process's threads. */
void nfi_threads_make_id(void *id);
bool nfi_threads_made_id(const void *id);
nfi_link *nfi_threads_join(const void *id, int rank, int size, double timeout, nfi_error *error);

#endif
