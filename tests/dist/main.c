/* Usage: dist_test LAUNCH RANKS DEVICE TRANSPORT [TESTS], or dist_test gpus, which counts them
 *
 * LAUNCH     mpi (this is one of mpirun's processes), threads, or fork (processes that share an id)
 * DEVICE     a context's, in which # stands for the rank
 * TRANSPORT  what nf_comm_transport must say
 * TESTS      a pattern for their names, as in bash; those of faults.c run only when they are named in full */
#include "rank.h"

#include <fnmatch.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_RANKS = 8 };

static struct {
    int size;
    const char *device, *transport, *tests;
    char id[NF_COMM_ID_BYTES];
} run;

void give_up(const rank *r, const char *condition, const char *file, int line) {
    printf("FAILED on rank %d: %s:%d: %s\n%s\n", r->number, file, line, condition, nf_error_message(r->c));
    fflush(stdout);
    _exit(EXIT_FAILURE);
}

bool took_error(nf_ctx *c, nf_status status, const char *text) {
    return nf_sync(c) == status && strstr(nf_error_message(c), text) && nf_clear_error(c) == NF_OK;
}

bool holds(nf_ctx *c, nf_tensor *t, const double *values, int64_t count) {
    double *found = read_values(c, t);
    bool same = found && nf_numel(t) == count;
    for (int64_t i = 0; same && i < count; i++) {
        same = found[i] == values[i] || (isnan(found[i]) && isnan(values[i]));
        if (!same)
            printf("element %lld is %g, not %g\n", (long long)i, found[i], values[i]);
    }
    free(found);
    return same;
}

double distance(nf_ctx *c, nf_tensor *a, nf_tensor *b) {
    double largest = NAN;
    const nf_scope scope = nf_scope_begin(c);
    nf_tensor *difference = nf_sub(c, nf_cast(c, nf_detach(c, a), NF_F32), nf_cast(c, nf_detach(c, b), NF_F32));
    nf_read_scalar(c, nf_max(c, nf_abs(c, difference), NF_ALL_AXES, 0), &largest);
    nf_scope_end(c, scope, NULL);
    return largest;
}

void shared_path(rank *r, char path[static 64]) {
    strncpy(path, "ranks-XXXXXX", 64);
    expect(r, r->number > 0 || close(mkstemp(path)) == 0);
    nf_tensor *letters = nf_from_host(r->c, NF_U8, NF_DIMS(64), path, 64);
    nf_broadcast(r->c, r->comm, letters, 0);
    expect(r, nf_read(r->c, letters, path, 64) == NF_OK);
}

static rank open_rank(int number, bool is_process) {
    char device[32], host[16];
    snprintf(device, sizeof device, "%s", run.device);
    char *place = strchr(device, '#');
    if (place)
        *place = (char)('0' + number);
    /* NCCL refuses two ranks on one GPU, unless it takes them to be on two machines. */
    snprintf(host, sizeof host, "rank%d", number);
    if (!place && is_process && strcmp(run.transport, "NCCL") == 0)
        setenv("NCCL_HOSTID", host, 1);
    return (rank){.c = nf_ctx_new(device), .number = number, .size = run.size, .is_process = is_process};
}

static void run_list(rank *r, const rank_test *tests) {
    for (const rank_test *test = tests; test->name; test++) {
        if (tests == fault_tests ? strcmp(run.tests, test->name) != 0
                                 : fnmatch(run.tests, test->name, FNM_EXTMATCH) != 0)
            continue;
        const nf_scope scope = nf_scope_begin(r->c);
        test->run(r);
        nf_scope_end(r->c, scope, NULL);
        expect_ok(r);
        if (r->number == 0)
            printf("passed: %s\n", test->name);
        fflush(stdout);
    }
}

static void run_rank(rank *r) {
    expect_ok(r);
    expect(r, nf_comm_rank(r->comm) == r->number && nf_comm_size(r->comm) == r->size);
    expect(r, strcmp(nf_comm_transport(r->comm), run.transport) == 0);
    run_list(r, collective_tests);
    run_list(r, training_tests);
    run_list(r, fault_tests);
    nf_comm_free(r->comm);
    nf_ctx_free(r->c);
}

static void *join_and_run(void *opaque) {
    rank *r = opaque;
    r->comm = nf_comm_join(r->c, run.id, r->number, r->size, NULL);
    run_rank(r);
    return NULL;
}

static int launch_threads(void) {
    rank ranks[MOST_RANKS] = {0};
    pthread_t threads[MOST_RANKS];
    for (int i = 0; i < run.size; i++)
        ranks[i] = open_rank(i, false);
    nf_comm_make_id(ranks[0].c, run.id);
    for (int i = 0; i < run.size; i++)
        expect(&ranks[i], pthread_create(&threads[i], NULL, join_and_run, &ranks[i]) == 0);
    for (int i = 0; i < run.size; i++)
        pthread_join(threads[i], NULL);
    return EXIT_SUCCESS;
}

/* The forks come before anything uses the GPU. */
static int launch_processes(void) {
    int channel[2], number = 0;
    if (pipe(channel) != 0)
        return EXIT_FAILURE;
    for (int i = 1; i < run.size && number == 0; i++)
        number = fork() == 0 ? i : 0;
    if (number > 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    rank r = open_rank(number, true);
    expect(&r, number > 0 ? read(channel[0], run.id, sizeof run.id) == sizeof run.id : !nf_comm_make_id(r.c, run.id));
    for (int i = 1; i < run.size && number == 0; i++)
        expect(&r, write(channel[1], run.id, sizeof run.id) == sizeof run.id);
    join_and_run(&r);
    int status = 0, failures = 0;
    while (wait(&status) > 0)
        failures += status != 0;
    return failures ? EXIT_FAILURE : EXIT_SUCCESS;
}

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "gpus") == 0)
        return printf("%d\n", nf_cuda_device_count()) < 0;
    run.size = argc >= 5 ? (int)strtol(argv[2], NULL, 10) : 0;
    if (run.size < 1 || run.size > MOST_RANKS) {
        fprintf(stderr, "Usage: %s mpi|threads|fork RANKS DEVICE TRANSPORT [TESTS]\n", argv[0]);
        return EXIT_FAILURE;
    }
    run.device = argv[3];
    run.transport = argv[4];
    run.tests = argc > 5 ? argv[5] : "*";
    if (strcmp(argv[1], "mpi") != 0)
        return strcmp(argv[1], "threads") == 0 ? launch_threads() : launch_processes();
    rank r = open_rank(nf_local_rank(), true);
    r.comm = nf_comm_new(r.c, NULL);
    run_rank(&r);
    return EXIT_SUCCESS;
}
