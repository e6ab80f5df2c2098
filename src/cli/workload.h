/* The calls that make, train and run a transformer, for which `cache warm` compiles. */
#ifndef NFI_CLI_WORKLOAD_H
#define NFI_CLI_WORKLOAD_H

#include <neuralforge/types.h>

typedef struct {
    nf_dtype dtype; /* a half type means f32 weights under autocast */
    int64_t width, heads, vocabulary;
} nfi_workload;

/* Two steps of AdamW and a pass without gradients, for a head of its own and for a tied one. */
nf_status nfi_run_workload(nf_ctx *c, const nfi_workload *model, int64_t batch, int64_t length);

#endif
