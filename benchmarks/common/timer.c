#include "timer.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "../clock.h"
#include "../driver.h"

enum { BLOCKER_BYTES = 256 << 20, MAX_BLOCKERS = 64, USUAL_MAX_BURST = 20 };

static const double BURST_MS = 6, CPU_BUDGET_MS = 600;

static bool healthy(timer *t) {
    if (nf_sync(t->c) == NF_OK)
        return true;
    snprintf(t->job.problem, sizeof t->job.problem, "%s", nf_error_message(t->c));
    return false;
}

static int clamp(double value, int low, int high) {
    return (int)fmin(fmax(value, low), high);
}

static void queue_blockers(const timer *t, int count) {
    for (int i = 0; i < count; i++)
        nf_assign(t->c, t->blocker_to, t->blocker_from);
}

static double ms_since_start(const timer *t) {
    double ms = NAN;
    nf_event_record(t->c, t->end);
    nf_event_elapsed(t->c, t->start, t->end, &ms);
    return ms;
}

static void call_in_scope(timer *t, void (*call)(job *j)) {
    nf_scope scope = nf_scope_begin(t->c);
    call(&t->job);
    nf_scope_end(t->c, scope, NULL);
}

/* Returns the device's milliseconds a call, and notes the host's. */
static double time_burst(timer *t, int burst, int blockers) {
    queue_blockers(t, blockers);
    nf_event_record(t->c, t->start);
    double began = host_ms();
    for (int i = 0; i < burst; i++)
        call_in_scope(t, t->suite->call);
    t->launch_ms = fmin(t->launch_ms, (host_ms() - began) / burst);
    return ms_since_start(t) / burst;
}

bool timer_open(timer *t, const suite *s, const char *device) {
    nf_ctx *c = nf_ctx_new(device);
    *t = (timer){.suite = s, .c = c, .start = nf_event_new(c), .end = nf_event_new(c)};
    t->on_gpu = strncmp(nf_ctx_device(c), "cuda", strlen("cuda")) == 0;
    return healthy(t);
}

void timer_drop_work(timer *t) {
    if (!t->job.c)
        return;
    t->suite->close(&t->job);
    nf_scope_end(t->c, t->scope, NULL);
    t->job.c = NULL;
}

void timer_close(timer *t) {
    timer_drop_work(t);
    nf_event_free(t->start);
    nf_event_free(t->end);
    nf_ctx_free(t->c);
}

static void make_blocker(timer *t) {
    int64_t count = BLOCKER_BYTES / sizeof(float);
    t->blocker_from = nf_uniform(t->c, NF_F32, NF_DIMS(count), -1, 1);
    t->blocker_to = nf_full(t->c, NF_F32, NF_DIMS(count), 0);
    queue_blockers(t, 1);
    nf_event_record(t->c, t->start);
    queue_blockers(t, 1);
    t->blocker_ms = ms_since_start(t);
}

bool timer_prepare(timer *t, const char *name, bool may_slice) {
    timer_drop_work(t);
    nf_clear_error(t->c);
    if (t->on_gpu && !t->blocker_to)
        make_blocker(t);
    t->scope = nf_scope_begin(t->c);
    t->job = (job){.c = t->c, .on_gpu = t->on_gpu, .may_slice = may_slice, .problem = "out of host memory"};
    const bool opened = t->suite->open(&t->job, name);
    if (!healthy(t) || !opened)
        return false;
    t->launch_ms = INFINITY;
    t->call_ms = time_burst(t, 1, 0);
    if (t->on_gpu)
        t->call_ms = time_burst(t, 2, 2);
    return healthy(t);
}

static measurement plan(const timer *t, int burst, int bursts) {
    bool times_the_host = t->job.facts.times_the_host;
    measurement m = {.burst = burst, .bursts = clamp(bursts, 1, MAX_BURSTS)};
    if (!burst)
        m.burst = clamp(round(BURST_MS / t->call_ms), 1, USUAL_MAX_BURST);
    if (!burst && times_the_host && t->call_ms < 0.1)
        m.burst = MAX_BURST;
    if (t->on_gpu && !times_the_host)
        m.blockers = clamp(ceil(1.5 * m.burst * t->launch_ms / t->blocker_ms) + 1, 1, MAX_BLOCKERS);
    if (!t->on_gpu)
        m.bursts = clamp(CPU_BUDGET_MS / t->call_ms, 1, m.bursts);
    return m;
}

bool timer_measure(timer *t, int burst, int bursts, measurement *m) {
    *m = plan(t, burst, bursts);
    if (t->on_gpu)
        time_burst(t, m->burst, m->blockers); /* brings the clocks up after a pause */
    double times[MAX_BURSTS];
    for (int i = 0; i < m->bursts; i++)
        times[i] = time_burst(t, m->burst, m->blockers);
    m->ms = median(times, m->bursts);

    /* A ceiling that was only our own copy would flatter every share of it. */
    if (t->on_gpu && t->job.facts.is_ceiling && t->job.facts.bytes > 0) {
        int ordinal = (int)strtol(nf_ctx_device(t->c) + strlen("cuda:"), NULL, 10);
        m->ms = fmin(m->ms, driver_copy_ms(ordinal, (size_t)t->job.facts.bytes / 2, m->burst));
    }
    const bool right = !t->suite->review || t->suite->review(&t->job);
    return healthy(t) && right;
}

/* The blockers let the host run ahead, so that an op's time is not that of launching it. */
bool timer_print_profile(timer *t) {
    void (*call)(job * j) = t->suite->call_eagerly ? t->suite->call_eagerly : t->suite->call;
    call_in_scope(t, call);
    nf_profile *profile = nf_profile_new(t->c);
    queue_blockers(t, t->on_gpu ? MAX_BLOCKERS : 0);
    nf_profile_start(t->c, profile);
    call_in_scope(t, call);
    nf_profile_stop(t->c);
    const char *table = nf_profile_report(t->c, profile, NF_PROFILE_TABLE);
    if (table)
        printf("\n%s\n", table);
    nf_profile_free(profile);
    return healthy(t);
}
