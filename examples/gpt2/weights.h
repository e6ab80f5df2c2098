/* GPT-2's weights in a Hugging Face folder. Whatever fails says why on stderr. */
#ifndef EXAMPLES_GPT2_WEIGHTS_H
#define EXAMPLES_GPT2_WEIGHTS_H

#include "model.h"

/* Loads what model->config describes. Call weights_free either way. */
bool weights_load(nf_ctx *c, gpt2 *model, const char *folder, nf_dtype dtype, bool trainable);
void weights_free(gpt2 *model);

/* Writes model.safetensors with the names and layouts of GPT2LMHeadModel. */
bool weights_save(nf_ctx *c, gpt2 *model, const char *folder);

/* Gives the optimizer the matrices, with weight decay, and the vectors, without. */
bool weights_optimize(nf_ctx *c, gpt2 *model, nf_optimizer *optimizer, double lr, double weight_decay);

#endif
