/* A Llama-style folder's config.json. */
#ifndef EXAMPLES_LLAMA_CONFIG_H
#define EXAMPLES_LLAMA_CONFIG_H

#include "llm/generation.h"
#include "model.h"

/* Says what is wrong on stderr and returns false. A setting that would change the logits is obeyed or refused. */
bool llama_config_load(llama_config *config, const char *folder);

/* The tokens that begin and end a text, from config.json and then from generation_config.json, if there is one. */
bool llama_special_tokens_load(special_tokens *specials, const char *folder);

#endif
