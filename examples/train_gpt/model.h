/* A GPT over bytes: learned positions, and blocks that normalise before attention and before the MLP. */
#ifndef TRAIN_GPT_MODEL_H
#define TRAIN_GPT_MODEL_H

#include "options.h"

enum { VOCABULARY = 256 };

/* Of a linear layer or of a norm. */
typedef struct {
    nf_tensor *weight, *bias;
} layer;

typedef struct {
    layer attention_norm, qkv, projection, mlp_norm, up, down;
} block;

typedef struct {
    nf_tensor *tokens, *positions;
    block *blocks;
    layer final_norm, head;
    int64_t layers, heads, parameter_count;
    nf_optimizer *optimizer;
} model;

/* Draws the weights from the context's generator. They belong to the context's current scope. Returns false if the
 * host is out of memory; other errors stay on the context. Call model_free either way. */
bool model_init(nf_ctx *c, model *m, const options *o);
void model_free(model *m);

/* From ids [batch, context] to logits [batch, context, VOCABULARY]. */
nf_tensor *model_logits(nf_ctx *c, const model *m, nf_tensor *ids, double dropout);

#endif
