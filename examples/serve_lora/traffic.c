#include "traffic.h"

#include "common/cli.h"

#include <math.h>
#include <stdlib.h>

int64_t traffic_max_length(const traffic_plan *plan) {
    return plan->mean_prompt + plan->mean_prompt / 2 + plan->mean_wanted + plan->mean_wanted / 2;
}

static int draw_below(unsigned short *random, int64_t limit) {
    return (int)(erand48(random) * (double)limit);
}

static int draw_length(unsigned short *random, int64_t mean) {
    return (int)(mean - mean / 2) + draw_below(random, mean / 2 * 2 + 1);
}

static int32_t draw_adapter(unsigned short *random, const traffic_plan *plan, double total_weight) {
    double rest = erand48(random) * total_weight;
    int32_t adapter = 0;
    while (adapter + 1 < plan->adapters && (rest -= pow(adapter + 1, -plan->zipf)) >= 0)
        adapter++;
    return adapter;
}

bool traffic_make(traffic *t, const traffic_plan *plan) {
    *t = (traffic){.requests = calloc((size_t)plan->requests, sizeof(request))};
    unsigned short random[3] = {0x330e, (unsigned short)plan->seed, (unsigned short)(plan->seed >> 16)};
    double total_weight = 0, arrival = 0;
    for (int64_t i = 0; i < plan->adapters; i++)
        total_weight += pow((double)i + 1, -plan->zipf);
    for (; t->requests && t->count < plan->requests; t->count++) {
        request *r = &t->requests[t->count];
        arrival -= plan->rate > 0 ? log1p(-erand48(random)) / plan->rate : 0;
        r->arrival = arrival;
        r->deadline = plan->patience > 0 ? arrival + plan->patience : INFINITY;
        r->adapter = draw_adapter(random, plan, total_weight);
        r->prompt_length = draw_length(random, plan->mean_prompt);
        r->wanted = draw_length(random, plan->mean_wanted);
        r->tokens = calloc((size_t)r->prompt_length + (size_t)r->wanted, sizeof *r->tokens);
        if (!r->tokens)
            break;
        for (int i = 0; i < r->prompt_length; i++)
            r->tokens[i] = draw_below(random, plan->vocabulary);
    }
    return t->count == plan->requests || complain("out of memory");
}

void traffic_free(traffic *t) {
    for (int i = 0; i < t->count; i++)
        free(t->requests[i].tokens);
    free(t->requests);
    *t = (traffic){0};
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* By the nearest rank. */
static latency percentiles(double *times, int count) {
    if (count == 0)
        return (latency){0, 0};
    qsort(times, (size_t)count, sizeof *times, ascending);
    return (latency){times[(count - 1) / 2], times[count - 1 - count / 100]};
}

bool traffic_summarise(const traffic *t, traffic_summary *summary) {
    double *first = calloc(2 * (size_t)t->count + 1, sizeof *first);
    if (!first)
        return complain("out of memory");
    double *last = first + t->count;
    traffic_summary s = {0};
    for (const request *r = t->requests; r < t->requests + t->count; r++) {
        s.too_late += r->state == REQUEST_TOO_LATE;
        s.failed += r->state == REQUEST_FAILED;
        if (r->state != REQUEST_SERVED)
            continue;
        s.prompt_tokens += r->prompt_length;
        s.new_tokens += r->generated;
        s.seconds = fmax(s.seconds, r->last_token);
        first[s.served] = r->first_token - r->arrival;
        last[s.served++] = r->last_token - r->arrival;
    }
    s.first_token = percentiles(first, s.served);
    s.last_token = percentiles(last, s.served);
    free(first);
    *summary = s;
    return true;
}
