/* A link of MPI's processes. It uses a copy of MPI_COMM_WORLD, so that it never meets the program's own messages, and
 * only calls that do not block, so that it can give up. */
#include "base/deadline.h"
#include "dist/host_link.h"
#include "dist/mpi_library.h"

#include <stdlib.h>

typedef struct mpi_link {
    nfi_host_link base;
    void *comm;
    struct mpi_link *next_broken;
} mpi_link;

/* A collective cannot be cancelled, so MPI may write to these links' messages at any time. */
static mpi_link *broken_links;

/* These two stand around each call. */
static nf_status enter(nfi_link *link, nfi_error *error) {
    pthread_mutex_lock(&nfi_mpi.lock);
    if (!nfi_mpi_has_ended())
        return NF_OK;
    pthread_mutex_unlock(&nfi_mpi.lock);
    return nfi_link_break(link, error, "the program has called MPI_Finalize");
}

static nf_status leave(nfi_link *link, int result, nfi_error *error) {
    char text[NFI_MPI_ERROR_BYTES] = "";
    if (result != 0)
        nfi_mpi.describe_error(result, text, &(int){0});
    pthread_mutex_unlock(&nfi_mpi.lock);
    return result == 0 ? NF_OK : nfi_link_break(link, error, "%s", text);
}

static int begin(void *comm, nfi_message *m) {
    const nfi_transfer *t = &m->piece;
    if (t->kind == NFI_BROADCAST)
        return nfi_mpi.broadcast(m->data, (int)m->bytes, nfi_mpi.byte, t->root, comm, &m->request);
    if (t->kind == NFI_ALL_GATHER)
        return nfi_mpi.all_gather(NFI_MPI_IN_PLACE, 0, nfi_mpi.byte, m->data, (int)m->bytes, nfi_mpi.byte, comm,
                                  &m->request);
    return (t->kind == NFI_ALL_REDUCE ? nfi_mpi.all_reduce : nfi_mpi.reduce_scatter)(
        NFI_MPI_IN_PLACE, m->data, (int)t->count, nfi_mpi.types[t->dtype], nfi_mpi.sum, comm, &m->request);
}

static nf_status post(nfi_host_link *link, nfi_message *message, nfi_error *error) {
    NFI_TRY(enter(&link->base, error));
    return leave(&link->base, begin(((mpi_link *)link)->comm, message), error);
}

static nf_status test(nfi_link *link, void **request, nfi_error *error) {
    int done = 0;
    NFI_TRY(enter(link, error));
    NFI_TRY(leave(link, nfi_mpi.test(request, &done, NULL), error));
    if (done)
        *request = NULL;
    return NF_OK;
}

static nf_status poll_message(nfi_host_link *link, nfi_message *message, nfi_error *error) {
    return test(&link->base, &message->request, error);
}

static void link_free(nfi_link *base) {
    mpi_link *link = (mpi_link *)base;
    pthread_mutex_lock(&nfi_mpi.lock);
    if (base->broken) {
        link->next_broken = broken_links;
        broken_links = link;
    } else {
        if (!nfi_mpi_has_ended())
            nfi_mpi.free(&link->comm);
        nfi_host_drop_messages(&link->base);
        free(link);
    }
    pthread_mutex_unlock(&nfi_mpi.lock);
}

static nf_status open_link(mpi_link *link, nfi_error *error) {
    nfi_link *base = &link->base.base;
    void *request = NULL;
    NFI_TRY(enter(base, error));
    nfi_mpi.rank(nfi_mpi.world, &base->rank);
    nfi_mpi.size(nfi_mpi.world, &base->size);
    NFI_TRY(leave(base, nfi_mpi.duplicate(nfi_mpi.world, &link->comm, &request), error));
    const nfi_deadline deadline = nfi_deadline_in(base->timeout);
    while (request) {
        NFI_TRY(test(base, &request, error));
        if (request && !nfi_deadline_pause(&deadline))
            return nfi_link_time_out(base, error);
    }
    NFI_TRY(enter(base, error));
    return leave(base, nfi_mpi.set_error_handler(link->comm, nfi_mpi.errors_return), error);
}

nfi_link *nfi_mpi_join(double timeout, nfi_error *error) {
    if (nfi_mpi_start(timeout, error) != NF_OK)
        return NULL;
    mpi_link *link = malloc(sizeof *link);
    if (!link) {
        nfi_fail(error, NF_ERR_MEMORY, "out of host memory for a communicator");
        return NULL;
    }
    *link = (mpi_link){.base = {.base = {"MPI", .timeout = timeout, .on_break = nfi_mpi_give_up,
                                         .exchange = nfi_host_exchange, .move = nfi_host_move, .free = link_free},
                                .post = post,
                                .poll = poll_message}};
    if (open_link(link, error) == NF_OK)
        return &link->base.base;
    link_free(&link->base.base);
    return NULL;
}
