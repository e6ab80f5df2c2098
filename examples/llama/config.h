/* A Llama-style folder's config.json. */
#ifndef EXAMPLES_LLAMA_CONFIG_H
#define EXAMPLES_LLAMA_CONFIG_H

#include "model.h"

/* Says what is wrong on stderr and returns false. A setting that would change the logits is obeyed or refused. */
bool llama_config_load(llama_config *config, const char *folder);

#endif
