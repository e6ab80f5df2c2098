/* A program that starts MPI itself keeps it: its messages do not meet the library's, and it is the one to finalise. */
#include <mpi.h>
#include <neuralforge/neuralforge.h>
#include <stdio.h>

int main(int argc, char **argv) {
    int one = 1, ranks = 0, ended = 1;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    nf_ctx *c = nf_ctx_new("cpu");
    nf_comm *comm = nf_comm_new(c, NULL), *late = nf_comm_new(c, NULL);
    MPI_Iallreduce(&one, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
    nf_tensor *t = nf_full(c, NF_I32, NF_SCALAR, 10);
    double sum = 0;
    nf_all_reduce(c, comm, t, NF_COMM_SUM);
    nf_read_scalar(c, t, &sum);
    nf_comm_free(comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Finalized(&ended);
    MPI_Finalize();
    const nf_status too_late = nf_barrier(c, late);
    printf("%d ranks, sum %g; then: %s\n", ranks, sum, nf_error_message(c));
    nf_comm_free(late);
    nf_ctx_free(c);
    return !(ranks == 2 && sum == 20 && !ended && too_late == NF_ERR_COMM);
}
