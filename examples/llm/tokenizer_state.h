/* What tokenizer_load.c builds and tokenizer.c uses. */
#ifndef EXAMPLES_LLM_TOKENIZER_STATE_H
#define EXAMPLES_LLM_TOKENIZER_STATE_H

#include "bpe.h"
#include "tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum { MAX_PATTERNS = 8, BYTE_VALUES = 256 };

typedef struct {
    char *bytes;
    size_t size;
} spelling;

struct tokenizer {
    spelling *spellings; /* by id */
    int32_t size;
    int32_t byte_ids[BYTE_VALUES]; /* -1 for a byte that the vocabulary lacks */
    bpe merges;
    int32_t *added; /* the tokens that are matched whole, before the text is split */
    size_t added_count;
    bool begins_added[BYTE_VALUES];
    pcre2_code *patterns[MAX_PATTERNS]; /* each splits the pieces that the one before it left */
    int pattern_count;
    bool add_prefix_space;
};

#endif
