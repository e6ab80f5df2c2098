/* One AdamW step for many parameters. */
#include "base/integer.h"
#include "cpu/elements.h"
#include "cpu/ops.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

#include <math.h>

typedef struct {
    double beta1, beta2, eps;
    double shrink;               /* the weight decay, as a factor */
    double step_size, root_gain; /* with the two bias corrections */
} step_factors;

#define NFI_TEMPLATE "cpu/adamw.inc"
#include "cpu/each_type.inc"

static const nfi_optim_slot *slot_of(const nfi_call *call, int64_t chunk) {
    const nfi_optim_slot *slots = call->in[0]->data;
    int64_t low = 0, high = call->attrs.adamw.slots;
    while (high - low > 1) {
        const int64_t middle = low + (high - low) / 2;
        if (slots[middle].first_chunk <= chunk)
            low = middle;
        else
            high = middle;
    }
    return &slots[low];
}

static step_factors factors_for(const nfi_call *call, const nfi_optim_slot *slot) {
    const double *group = (const double *)call->in[1]->data + (ptrdiff_t)2 * slot->group;
    const double lr = group[0], weight_decay = group[1];
    const double step = (double)((const int64_t *)call->out[0]->data)[slot->counter];
    const double beta1 = call->attrs.adamw.beta1, beta2 = call->attrs.adamw.beta2;
    return (step_factors){.beta1 = beta1,
                          .beta2 = beta2,
                          .eps = call->attrs.adamw.eps,
                          .shrink = 1 - lr * weight_decay,
                          .step_size = lr / (1 - pow(beta1, step)),
                          .root_gain = 1 / sqrt(1 - pow(beta2, step))};
}

static void update_chunks(const void *job, int64_t begin, int64_t end, int worker) {
    (void)worker;
    for (int64_t chunk = begin; chunk < end; chunk++) {
        const nfi_optim_slot *slot = slot_of(job, chunk);
        const step_factors factors = factors_for(job, slot);
        const int64_t first = (chunk - slot->first_chunk) * NFI_OPTIM_CHUNK;
        const int64_t last = nfi_min(first + NFI_OPTIM_CHUNK, slot->count);
        for (int64_t at = first; at < last; at += NFI_CHUNK)
            NFI_FOR_FLOAT(update, slot->dtype)(&factors, slot, at, nfi_min(last - at, NFI_CHUNK));
    }
}

nf_status nfi_cpu_adamw(const nfi_call *call) {
    const nfi_optim_slot *slots = call->in[0]->data;
    int64_t *steps = call->out[0]->data;
    for (int64_t i = 0; i < call->attrs.adamw.slots; i++)
        steps[slots[i].counter]++;
    nfi_cpu_parallel(call->attrs.adamw.chunks, NFI_OPTIM_CHUNK, update_chunks, call);
    return NF_OK;
}
