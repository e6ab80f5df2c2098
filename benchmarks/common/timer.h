/* Sets a work up on one device, checks it, and times it in bursts between two events. */
#ifndef BENCH_TIMER_H
#define BENCH_TIMER_H

#include "suite.h"

enum { MAX_BURSTS = 15, MAX_BURST = 2000 };

typedef struct {
    const suite *suite;
    nf_ctx *c;
    bool on_gpu;
    nf_event *start, *end;

    /* Copies queued ahead of a burst keep a GPU busy while the host queues the burst, so that launching is not timed.
     */
    nf_tensor *blocker_from, *blocker_to;
    double blocker_ms;

    job job;
    nf_scope scope;            /* holds the job's tensors while job.c is set */
    double call_ms, launch_ms; /* rough costs of one call, to the device and to the host */
} timer;

typedef struct {
    double ms;                   /* the median time of one call */
    int burst, bursts, blockers; /* calls a burst; bursts timed; copies ahead of each */
} measurement;

/* Those that return false leave the reason in job.problem. Call timer_close whatever timer_open returns. */
bool timer_open(timer *t, const suite *s, const char *device);
void timer_close(timer *t);

/* Replaces the current work. */
bool timer_prepare(timer *t, const char *name, bool may_slice);
void timer_drop_work(timer *t);

/* A burst of 0 is chosen by the work's length. The CPU may time fewer bursts than asked. */
bool timer_measure(timer *t, int burst, int bursts, measurement *m);

/* Prints the profile of one call, but for the graph that it may use. */
bool timer_print_profile(timer *t);

#endif
