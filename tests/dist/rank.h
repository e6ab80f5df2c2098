/* Tests that every rank runs, whatever starts the ranks and whatever links them. CMocka cannot fail a test from another
 * thread, so a failure here says where it was and ends the process. */
#ifndef NF_TESTS_DIST_RANK_H
#define NF_TESTS_DIST_RANK_H

#include "support/testing.h"

typedef struct {
    nf_ctx *c;
    nf_comm *comm;
    int number, size;
    bool is_process;
} rank;

typedef struct {
    const char *name;
    void (*run)(rank *r);
} rank_test;
#define TEST(function) \
    { #function, function }

/* Each list ends with an empty entry. A fault leaves the communicator broken, so only one can be run at a time. */
extern const rank_test collective_tests[], training_tests[], fault_tests[];

#define expect(r, condition) ((condition) ? (void)0 : give_up(r, #condition, __FILE__, __LINE__))
#define expect_ok(r) expect(r, nf_sync((r)->c) == NF_OK)

/* After `call` and a sync, the context holds this status and a message that contains `text`. Clears the error. */
#define expect_error(r, call, status, text) ((void)(call), expect(r, took_error((r)->c, status, text)))

#define expect_values(r, t, ...) expect(r, holds((r)->c, t, VALUES(__VA_ARGS__)))

_Noreturn void give_up(const rank *r, const char *condition, const char *file, int line);
bool took_error(nf_ctx *c, nf_status status, const char *text);
bool holds(nf_ctx *c, nf_tensor *t, const double *values, int64_t count);

/* The largest difference between two tensors of one shape, or NaN. */
double distance(nf_ctx *c, nf_tensor *a, nf_tensor *b);

/* A new path in the working folder, the same on every rank. run.sh removes the file. */
void shared_path(rank *r, char path[static 64]);

#endif
