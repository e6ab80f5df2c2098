/* GPT-2 over a paged cache, in which a token takes five kernels a layer. */
#ifndef EXAMPLES_GPT2_DECODING_H
#define EXAMPLES_GPT2_DECODING_H

#include "llm/decoder.h"
#include "model.h"

/* It points to the model, whose weights must be loaded. */
language_model gpt2_for_decoding(const gpt2 *model);

#endif
