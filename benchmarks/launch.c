/* The cost of a tiny eager op, an add of 16 floats in a scope of its own, against a bare launch of such a kernel
 * through the driver. The two take turns on one stream. */
#include "clock.h"
#include "driver.h"

#include <neuralforge/neuralforge.h>
#include <stdio.h>

enum { COUNT = 16, BURST = 500, ROUNDS = 101, EXIT_SKIPPED = 77 };

typedef struct {
    double queued[ROUNDS], done[ROUNDS]; /* microseconds per call, until the last is queued, and until it has run */
} timings;

static bool add_in_scopes(nf_ctx *c, nf_tensor *x, int count) {
    for (int i = 0; i < count; i++) {
        const nf_scope scope = nf_scope_begin(c);
        nf_add(c, x, x);
        nf_scope_end(c, scope, NULL);
    }
    return nf_check(c) == NF_OK;
}

/* With no x, it times bare launches. */
static bool time_burst(nf_ctx *c, nf_tensor *x, timings *times, int round) {
    const double start = host_ms();
    const bool queued = x ? add_in_scopes(c, x, BURST) : driver_launch_adds(nf_ctx_stream(c), BURST);
    times->queued[round] = (host_ms() - start) * 1e3 / BURST;
    const bool done = nf_sync(c) == NF_OK;
    times->done[round] = (host_ms() - start) * 1e3 / BURST;
    return queued && done;
}

static void print_row(const char *label, double *bare_times, double *our_times) {
    const double bare = median(bare_times, ROUNDS), ours = median(our_times, ROUNDS);
    printf("%-14s %11.3f %11.3f %7.2f\n", label, bare, ours, ours / bare);
}

int main(void) {
    nf_ctx *c = nf_ctx_new("cuda");
    const bool absent = nf_check(c) == NF_ERR_UNAVAILABLE;
    nf_tensor *x = nf_full(c, NF_F32, NF_DIMS(COUNT), 1);
    bool right = add_in_scopes(c, x, BURST) && driver_load_add(0);
    timings bare, ours;
    for (int round = 0; right && round < ROUNDS; round++)
        right = time_burst(c, NULL, &bare, round) && time_burst(c, x, &ours, round);
    if (right) {
        printf("%s: microseconds per add of %d floats, the median of %d bursts of %d\n", nf_device_name(c), COUNT,
               ROUNDS, BURST);
        printf("%-14s %11s %11s %7s\n", "", "bare launch", "nf_add", "ratio");
        print_row("until queued", bare.queued, ours.queued);
        print_row("until done", bare.done, ours.done);
    } else {
        fprintf(stderr, "bench_launch: %s\n", nf_check(c) ? nf_error_message(c) : "the driver refused the bare kernel");
    }
    nf_ctx_free(c);
    if (absent)
        return EXIT_SKIPPED;
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
