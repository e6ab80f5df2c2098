/* A tiny GPT-2 and its vocabulary, made from formulas, and its logits from plain loops in f64. */
#ifndef EXAMPLES_GPT2_TESTS_TINY_H
#define EXAMPLES_GPT2_TESTS_TINY_H

#include <stdbool.h>
#include <stdint.h>

/* Ids below 256 are the bytes. Then come the merges, in order of rank, and the special token. */
enum {
    ID_HE = 256,
    ID_SPACE_T,
    ID_SPACE_THE,
    ID_AA,
    ID_E_ACUTE,
    ID_QUOTE_S,
    ID_TWO_SPACES,
    ID_A1,
    ID_END,
    TINY_TOKENS
};
enum { TINY_LAYERS = 2, TINY_HEADS = 2, TINY_WIDTH = 16, TINY_HIDDEN = 24, TINY_POSITIONS = 32 };

/* The old style has bare names, stored masks, vocab.json and merges.txt. The new one has prefixed names, shards, a
 * copy of the tied head, and tokenizer.json. */
typedef enum { TINY_OLD, TINY_NEW } tiny_style;

/* Makes the folder. */
bool tiny_write(const char *folder, tiny_style style);

void tiny_logits(const int32_t *ids, int count, double (*logits)[TINY_TOKENS]);

#endif
