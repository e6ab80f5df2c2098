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
    bool training;        /* turns dropout on */
} gpt2_input;

/* [batch, length, vocabulary] */
nf_tensor *gpt2_logits(nf_ctx *c, const gpt2 *model, const gpt2_input *input);

/* The mean cross-entropy of those logits, without storing them. */
nf_tensor *gpt2_loss(nf_ctx *c, const gpt2 *model, const gpt2_input *input, nf_tensor *targets);

double gpt2_attention_scale(const gpt2_config *config, int64_t layer);

#endif
