/* GPT-2: its weights, and the logits that they give. */
#ifndef EXAMPLES_GPT2_MODEL_H
#define EXAMPLES_GPT2_MODEL_H

#include "config.h"

/* A norm's, or a linear layer's with the weight as [out, in]. */
typedef struct {
    nf_tensor *weight, *bias;
} affine;

typedef struct {
    affine attention_norm, qkv, attention_out, mlp_norm, up, down;
} gpt2_block;

/* The tensors belong to the scope in which they were loaded. */
typedef struct {
    gpt2_config config;
    nf_tensor *tokens, *positions, *head;
    gpt2_block *blocks;
    affine final_norm;
} gpt2;

typedef struct {
    nf_tensor *ids;       /* [batch, length] */
    nf_tensor *positions; /* [length] */
    /* NULL, or [layers, 2, batch, heads, capacity, head size]: the keys and values so far, to which these are added. */
    nf_tensor *cache;
    nf_tensor *cached; /* with a cache, NF_I32 [batch]: the tokens in it, with these */
    bool last_only;    /* of the positions */
    bool training;     /* turns dropout on */
} gpt2_input;

/* [batch, length, vocabulary] */
nf_tensor *gpt2_logits(nf_ctx *c, const gpt2 *model, const gpt2_input *input);

/* An empty cache for one sequence. */
nf_tensor *gpt2_new_cache(nf_ctx *c, const gpt2 *model, int64_t capacity);

#endif
