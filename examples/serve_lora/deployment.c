#include "deployment.h"

#include "common/cli.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { PAGE_TOKENS = 16, OUTPUT = LLAMA_LORA_TARGETS - 1 };

static const double SCALE = 0.5; /* a random adapter then adds half as much as its layer gives */

static int target_count(const deployment *d) {
    return LLAMA_LORA_TARGETS * (int)d->plan.config.layers;
}

static nf_lora_target shape_of(const llama_config *m, int target) {
    const int projection = target % LLAMA_LORA_TARGETS;
    const int64_t heads = projection == 0 || projection == OUTPUT ? m->heads : m->kv_heads;
    return projection == OUTPUT ? (nf_lora_target){.in = heads * m->head_size, .out = m->width}
                                : (nf_lora_target){.in = m->width, .out = heads * m->head_size};
}

static nf_lora_store *new_store(nf_ctx *c, const deployment *d) {
    const int count = target_count(d);
    nf_lora_target *targets = calloc((size_t)count, sizeof *targets);
    char(*names)[64] = calloc((size_t)count, sizeof *names);
    for (int t = 0; targets && names && t < count; t++) {
        snprintf(names[t], sizeof *names, "model.layers.%d.self_attn.%c_proj", t / LLAMA_LORA_TARGETS,
                 "qkvo"[t % LLAMA_LORA_TARGETS]);
        targets[t] = shape_of(&d->plan.config, t);
        targets[t].name = names[t];
    }
    nf_lora_store *store = nf_lora_store_new(c, d->pool, d->plan.dtype, names ? targets : NULL, count,
                                             (int)d->plan.adapters, d->plan.rank);
    free(targets);
    free(names);
    return store;
}

/* The same for the same arguments, so that an adapter can be drawn again to be merged. */
static void draw_factors(nf_ctx *c, const deployment *d, int adapter, int target, nf_tensor **a, nf_tensor **b) {
    const deployment_plan *p = &d->plan;
    const int64_t drawn = adapter % p->drawn, rank = p->mixed_ranks ? drawn % p->rank + 1 : p->rank;
    const nf_lora_target shape = shape_of(&p->config, target);
    nf_seed(c, (uint64_t)(drawn + 1) << 32 | (uint64_t)target);
    *a = nf_normal(c, p->dtype, NF_DIMS(rank, shape.in), 0, 1 / sqrt((double)shape.in));
    *b = nf_normal(c, p->dtype, NF_DIMS(shape.out, rank), 0, 1 / sqrt((double)rank));
}

static double strength_of(const deployment *d, int adapter) {
    return adapter < d->plan.drawn ? 1 : 1 - 0.5 * adapter / (double)d->plan.adapters;
}

static bool add_adapters(nf_ctx *c, const deployment *d) {
    const int count = target_count(d);
    nf_tensor **a = calloc(2 * (size_t)count, sizeof(nf_tensor *));
    double *scales = calloc((size_t)count, sizeof *scales);
    const bool allocated = (a && scales) || complain("out of memory");
    for (int adapter = 0; a && scales && adapter < d->plan.adapters && nf_check(c) == NF_OK; adapter++) {
        if (adapter >= d->plan.drawn) {
            nf_lora_store_add_scaled(c, d->store, adapter % (int)d->plan.drawn, strength_of(d, adapter));
            continue;
        }
        const nf_scope scope = nf_scope_begin(c);
        for (int t = 0; t < count; t++) {
            draw_factors(c, d, adapter, t, &a[t], &a[count + t]);
            scales[t] = SCALE;
        }
        nf_lora_store_add(c, d->store, a, a + count, scales, count);
        nf_scope_end(c, scope, NULL);
    }
    free(a);
    free(scales);
    return allocated && nf_check(c) == NF_OK;
}

bool deployment_open(nf_ctx *c, deployment *d, const deployment_plan *plan) {
    *d = (deployment){.plan = *plan};
    if (!llama_init_random(c, &d->model, &plan->config, plan->dtype))
        return false;
    const nf_kv_cache_opts opts = llama_cache_opts(&d->model, plan->batch, plan->max_length);
    const int64_t page_bytes = PAGE_TOKENS * nf_kv_cache_token_bytes(&opts);
    d->pool = nf_page_pool_new(c, plan->pool_bytes / page_bytes, page_bytes);
    d->cache = nf_kv_cache_new(c, d->pool, &opts);
    d->store = new_store(c, d);
    return add_adapters(c, d);
}

void deployment_close(deployment *d) {
    nf_lora_store_free(d->store);
    nf_kv_cache_free(d->cache);
    nf_page_pool_free(d->pool);
    llama_free(&d->model);
}

/* The weight plus the changes of `count` targets, whose rows it has in turn. */
static nf_tensor *merged_weight(nf_ctx *c, const deployment *d, int adapter, nf_tensor *weight, int first, int count) {
    const nf_scope scope = nf_scope_begin(c);
    nf_tensor *changes[LLAMA_LORA_TARGETS], *a, *b;
    for (int i = 0; i < count; i++) {
        draw_factors(c, d, adapter, first + i, &a, &b);
        b = nf_mul_scalar(c, nf_cast(c, b, NF_F32), SCALE * strength_of(d, adapter));
        changes[i] = nf_matmul(c, b, nf_cast(c, a, NF_F32));
    }
    nf_tensor *sum = nf_add(c, nf_cast(c, weight, NF_F32), nf_concat(c, changes, count, 0));
    return nf_scope_end(c, scope, nf_cast(c, sum, d->plan.dtype));
}

llama deployment_merged(nf_ctx *c, const deployment *d, int adapter) {
    llama merged;
    if (!llama_init(c, &merged, &d->plan.config))
        return merged;
    llama_block *blocks = merged.blocks;
    merged = d->model;
    merged.blocks = blocks;
    for (int layer = 0; layer < d->plan.config.layers; layer++) {
        llama_block *block = &blocks[layer];
        const int first = LLAMA_LORA_TARGETS * layer;
        *block = d->model.blocks[layer];
        block->qkv = merged_weight(c, d, adapter, block->qkv, first, OUTPUT);
        block->attention_out = merged_weight(c, d, adapter, block->attention_out, first + OUTPUT, 1);
    }
    return merged;
}
