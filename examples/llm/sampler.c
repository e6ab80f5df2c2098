#include "sampler.h"

#include "common/cli.h"
#include "common/text.h"
#include "heap.h"

#include <math.h>
#include <stdlib.h>

/* Moves the likeliest tokens to the end of the array, the likeliest last, and returns where they start. Popping a heap
 * orders only the few tokens that are kept. *mass is the sum of all the scores, and becomes that of those kept. */
static size_t keep_likeliest(const sampler *s, heap *h, double *mass) {
    const size_t count = h->count;
    if (s->top_k > 0) {
        *mass = 0;
        while (h->count > 0 && (count - h->count < (size_t)s->top_k || h->items[0].score == h->items[h->count].score))
            *mass += heap_pop(h).score;
    }
    if (s->top_p >= 1)
        return s->top_k > 0 ? h->count : 0;
    const size_t lowest = s->top_k > 0 ? h->count : 0;
    const double enough = s->top_p * *mass;
    size_t first = count;
    for (*mass = 0; first > lowest && *mass < enough; *mass += h->items[--first].score)
        if (first == h->count)
            heap_pop(h);
    return first;
}

static int32_t draw(sampler *s, const float *logits, int32_t count, float highest, heap *h) {
    double mass = 0;
    for (int32_t id = 0; id < count; id++) {
        const double weight = exp(((double)logits[id] - highest) / s->temperature);
        if (weight > 0)
            heap_push(h, (heap_item){weight, (size_t)id});
        mass += weight;
    }
    size_t at = h->count - 1;
    const size_t first = keep_likeliest(s, h, &mass);
    for (double rest = random_fraction(&s->state) * mass; at > first && rest >= h->items[at].score; at--)
        rest -= h->items[at].score;
    return (int32_t)h->items[at].index;
}

int32_t sampler_draw(sampler *s, const float *logits, int32_t count) {
    int32_t best = 0;
    for (int32_t id = 1; id < count; id++)
        if (logits[id] > logits[best] || isnan(logits[id]))
            best = id;
    if (!isfinite(logits[best])) {
        complain("the model gave token %d the logit %g: its weights are damaged, or overflow this --dtype", best,
                 logits[best]);
        return -1;
    }
    if (s->temperature == 0)
        return best;
    heap candidates = {.items = calloc((size_t)count, sizeof *candidates.items)};
    if (!candidates.items) {
        complain("out of memory");
        return -1;
    }
    const int32_t id = draw(s, logits, count, logits[best], &candidates);
    free(candidates.items);
    return id;
}
