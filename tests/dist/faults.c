/* In each, the last rank misbehaves, mostly in the second step of a run, and the others must come out of it in time. */
#include "base/deadline.h"
#include "dist/comm.h"
#include "learner.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const double TIMEOUT = 1, SLACK = 4; /* seconds */

typedef void misdeed(rank *r, learner *l, const nfi_intent *backward);

static void survive(rank *r, learner *l, const char *path) {
    nf_tensor *before = learner_weights(l);
    const nfi_deadline deadline = nfi_deadline_in(TIMEOUT + SLACK);
    expect_error(r, learner_step(l), NF_ERR_COMM, "from the last checkpoint");
    if (nf_sync(r->c) != NF_OK) /* the host gave up first, and now the GPU reports the same */
        expect_error(r, 0, NF_ERR_COMM, "a collective was given up");
    expect(r, !nfi_deadline_passed(&deadline));
    expect(r, distance(r->c, learner_weights(l), before) == 0);
    expect_error(r, learner_save(l, path), NF_ERR_COMM, "has lost its communicator");

    const nfi_deadline freeing = nfi_deadline_in(SLACK);
    nf_comm_free(r->comm);
    r->comm = NULL;
    expect(r, !nfi_deadline_passed(&freeing));
    expect_error(r, nf_graph_launch(r->c, l->graph), NF_ERR_COMM, "has been freed");
    learner resumed = learner_new(r->c, NULL, l->habits);
    learner_load(&resumed, path);
    expect(r, resumed.steps == 1 && distance(r->c, learner_weights(&resumed), before) == 0);
    learner_free(&resumed);
}

static void run_with(rank *r, misdeed *misbehave) {
    char path[64];
    shared_path(r, path);
    learner l = learner_new(r->c, r->comm, (habits){.graph = true});
    learner_feed(&l);
    nf_data_parallel_backward(r->c, l.parallel, learner_loss(&l, 0, false), NULL, 0);
    const nfi_intent backward = r->comm->intents[0];
    learner_digest(&l);
    learner_save(&l, path);
    nf_comm_set_timeout(r->c, r->comm, TIMEOUT);
    expect_ok(r);
    if (r->number == r->size - 1)
        misbehave(r, &l, &backward);
    else
        survive(r, &l, path);
    learner_free(&l);
}

/* Under mpirun it never wakes, so that the test also shows that the job ends. */
static void stall(rank *r, learner *l, const nfi_intent *backward) {
    (void)r, (void)l, (void)backward;
    sleep(getenv("OMPI_COMM_WORLD_SIZE") ? 1000 : (unsigned)(TIMEOUT + SLACK + 1));
}

static void meet_and_stall(rank *r, learner *l, const nfi_intent *backward) {
    expect(r, nfi_comm_meet(r->c, r->comm, backward));
    stall(r, l, backward);
}

static void meet_and_die(rank *r, learner *l, const nfi_intent *backward) {
    (void)l;
    expect(r, r->is_process && nfi_comm_meet(r->c, r->comm, backward));
    usleep(200000);
    (void)raise(SIGKILL);
}

static void leave(rank *r, learner *l, const nfi_intent *backward) {
    (void)r, (void)l, (void)backward;
}

/* There is room for the first gradient, which comes before the meeting, and for none after it. */
static void run_out_of_memory(rank *r, learner *l, const nfi_intent *backward) {
    nf_optimizer_zero_grad(r->c, l->optimizer);
    nf_tensor *loss = learner_loss(l, 0, false);
    nf_set_memory_limit(r->c, memory_of(r->c).in_use + sizeof(float));
    expect_error(r, nf_data_parallel_backward(r->c, l->parallel, loss, NULL, 0), NF_ERR_MEMORY, "out of memory");
    nf_set_memory_limit(r->c, 0);
    expect_error(r, nf_barrier(r->c, r->comm), NF_ERR_COMM, "cut short: out of memory");
    if (r->is_process) /* its exit would have the launcher end the others */
        stall(r, l, backward);
}

static void stalls(rank *r) {
    run_with(r, stall);
}

static void stalls_in_backward(rank *r) {
    run_with(r, meet_and_stall);
}

static void dies_in_backward(rank *r) {
    run_with(r, meet_and_die);
}

static void fails_in_backward(rank *r) {
    run_with(r, run_out_of_memory);
}

static void leaves(rank *r) {
    run_with(r, leave);
}

/* The others exit with 0 and never free the communicator, which must end the job all the same. */
static void stalls_and_nobody_frees(rank *r) {
    nf_comm_set_timeout(r->c, r->comm, TIMEOUT);
    if (r->number == r->size - 1)
        stall(r, NULL, NULL);
    expect_error(r, nf_barrier(r->c, r->comm), NF_ERR_COMM, "no answer came");
    r->comm = NULL;
}

const rank_test fault_tests[] = {
    TEST(stalls),
    TEST(stalls_in_backward),
    TEST(dies_in_backward),
    TEST(fails_in_backward),
    TEST(leaves),
    TEST(stalls_and_nobody_frees),
    {0},
};
