/* Continuing a prompt, for any language model's `generate` command. The text goes to stdout, and all else to stderr. */
#ifndef EXAMPLES_LLM_GENERATION_H
#define EXAMPLES_LLM_GENERATION_H

#include "common/cli.h"
#include "decoder.h"
#include "tokenizer.h"

enum { MAX_END_TOKENS = 16 };

typedef struct {
    int64_t begin; /* -1 for none */
    int64_t ends[MAX_END_TOKENS];
    int end_count;
} special_tokens;

typedef struct {
    /* From the command line. */
    const char *folder, *device, *text, *file, *logits_file;
    nf_dtype dtype; /* 0 if it was not given */
    sampler sampler;
    int64_t limit; /* of new tokens */
    int64_t seed;
    bool greedy, print_ids, ignore_end;

    /* From generation_prepare. */
    tokenizer *tokenizer;
    token_list prompt;
    special_tokens specials;
} generation;

/* Exits as cli_parse does. usual_dtype is the default in words, for --help. Call generation_free after it. */
void generation_parse(generation *g, int argc, char **argv, const char *usual_dtype);
void generation_free(generation *g);

/* Encodes the prompt. Refuses one that is longer than the model's positions, and otherwise lowers the limit to what
 * they leave. */
bool generation_prepare(generation *g, int64_t vocabulary, int64_t positions, const special_tokens *specials);

/* Prints the prompt, and then the new tokens as they come. Sets the model's max_length. */
bool generate(nf_ctx *c, const generation *g, language_model model);

#endif
