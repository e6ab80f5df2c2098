/* Continuing a prompt, for any language model's `generate` command. The text goes to stdout, and all else to stderr. */
#ifndef EXAMPLES_LLM_GENERATION_H
#define EXAMPLES_LLM_GENERATION_H

#include "common/cli.h"
#include "decoder.h"
#include "tokenizer.h"

typedef struct {
    /* From the command line. */
    sampler sampler;
    int64_t limit; /* of new tokens */
    int64_t seed;
    const char *logits_file;
    bool greedy, print_ids, ignore_end;

    /* From the model. */
    const tokenizer *tokenizer;
    const int64_t *end_tokens;
    int end_token_count;
} generation;

#define GENERATION_DEFAULTS \
    { .sampler = {.temperature = 0.8, .top_k = 50, .top_p = 1}, .limit = 100, .seed = 1 }

/* Rows for a table of cli_option. */
/* clang-format off */
#define GENERATION_OPTIONS(g)                                                                              \
    {"--tokens", "the most to generate", "100", .integer = &(g).limit, 1, INT32_MAX},                      \
    {"--greedy", "always take the likeliest token", NULL, .given = &(g).greedy},                           \
    {"--temperature", "divides the logits", "0.8", .positive = &(g).sampler.temperature},                  \
    {"--top-k", "keep the k likeliest; 0 for all", "50", .integer = &(g).sampler.top_k, 0, INT32_MAX},     \
    {"--top-p", "keep the likeliest that add up to p", "1", .positive = &(g).sampler.top_p},               \
    {"--seed", "for the draws", "1", .integer = &(g).seed, 0, INT64_MAX},                                  \
    {"--ignore-end", "go on past the end-of-text token", NULL, .given = &(g).ignore_end},                  \
    {"--ids", "print token ids, and not text", NULL, .given = &(g).print_ids},                             \
    {"--logits", "a .npy file for each position's logits", NULL, .word = &(g).logits_file}
/* clang-format on */

/* Call it after cli_parse. Exits with EXIT_USAGE if the options are wrong. */
void generation_check_options(const generation *g);

/* Refuses a prompt that is longer than the model's positions, and otherwise lowers the limit to what they leave. */
bool generation_fit(generation *g, int64_t prompt_length, int64_t positions);

/* Prints the last `echoed` tokens of the prompt, and then the new ones as they come. Sets the model's max_length. */
bool generate(nf_ctx *c, const generation *g, language_model model, const int32_t *prompt, int64_t length,
              int64_t echoed);

#endif
