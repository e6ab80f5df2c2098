/* What is served: a Llama-style model with random weights, random adapters of its four attention projections, and the
 * one pool that holds both the adapters in use and the keys and values. */
#ifndef EXAMPLES_SERVE_LORA_DEPLOYMENT_H
#define EXAMPLES_SERVE_LORA_DEPLOYMENT_H

#include "llama/model.h"

typedef struct {
    llama_config config;
    nf_dtype dtype;
    int64_t batch, max_length, pool_bytes;
    int64_t adapters, rank;
    bool mixed_ranks; /* from 1 to `rank` in turn */

    /* Only this many adapters are drawn. The others are those at other strengths, and so take no more host memory. The
     * pool cannot tell: each is copied to pages of its own. */
    int64_t drawn;
} deployment_plan;

/* The model's tensors belong to the scope in which it was opened. */
typedef struct {
    deployment_plan plan;
    llama model;
    nf_page_pool *pool;
    nf_kv_cache *cache;
    nf_lora_store *store;
} deployment;

/* Leaves an error on the context, or complains. Close it whether or not this succeeds. */
bool deployment_open(nf_ctx *c, deployment *d, const deployment_plan *plan);
void deployment_close(deployment *d);

/* The model with one adapter merged into copies of its weights, in the innermost scope. Free it with llama_free. */
llama deployment_merged(nf_ctx *c, const deployment *d, int adapter);

#endif
