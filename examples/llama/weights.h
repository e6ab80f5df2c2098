/* The weights of a Hugging Face folder. */
#ifndef EXAMPLES_LLAMA_WEIGHTS_H
#define EXAMPLES_LLAMA_WEIGHTS_H

#include "model.h"

/* llama_init, and the folder's weights in this dtype. Every name and shape is checked before any weight is read. */
bool llama_load(nf_ctx *c, llama *model, const llama_config *config, const char *folder, nf_dtype dtype);

#endif
