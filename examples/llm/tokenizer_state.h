/* What tokenizer_load.c and tokenizer_steps.c build, and tokenizer.c uses. */
#ifndef EXAMPLES_LLM_TOKENIZER_STATE_H
#define EXAMPLES_LLM_TOKENIZER_STATE_H

#include "bpe.h"
#include "files.h"
#include "tokenizer.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum { MAX_PATTERNS = 8, MAX_TEMPLATE = 8, BYTE_VALUES = 256, THE_TEXT = -1 };

/* What SentencePiece writes for a space. */
#define SPACE_MARK "\xe2\x96\x81"

/* Which stretches between added tokens get a space in front. Only the last doubles one that is already there. */
typedef enum { PREFIX_NONE, PREFIX_FIRST, PREFIX_EACH, PREFIX_FORCED } space_prefix;

typedef struct {
    char *bytes;
    size_t size;
    bool after_normalizer; /* an added token that would be matched in the normalized text */
} spelling;

struct tokenizer {
    /* A byte-level vocabulary is written in letters that stand for bytes. SentencePiece's is written in the text's own
     * characters, with SPACE_MARK for a space, and has tokens such as <0x0A> for the bytes of those that it lacks. */
    bool byte_level;
    json_t *vocabulary; /* ids by how they are written */
    uint16_t letters[BYTE_VALUES];
    spelling *spellings; /* by id */
    int32_t size;
    int32_t byte_ids[BYTE_VALUES]; /* -1 for a byte that the vocabulary lacks */
    bpe merges;
    bool ignore_merges; /* a word that is in the vocabulary is taken whole */
    int32_t *added;     /* the tokens that are matched whole, before the text is split */
    size_t added_count;
    bool begins_added[BYTE_VALUES];
    pcre2_code *patterns[MAX_PATTERNS]; /* each splits the pieces that the one before it left */
    int pattern_count;
    space_prefix prefix;
    int32_t template[MAX_TEMPLATE]; /* THE_TEXT, and the ids that go round it */
    int template_count;
};

/* The id of a token as the vocabulary writes it, or -1. */
int32_t vocabulary_id(const tokenizer *t, const char *written);

/* Complains that the file has something that is not implemented. */
bool refuse_setting(const char *path, const char *what);

/* Reads the normalizer, the pre_tokenizer and the post_processor of a tokenizer.json. */
bool read_steps(tokenizer *t, const char *path, const json_t *root);

/* Splits the text into words as GPT-2 does. */
bool add_word_pattern(tokenizer *t, const char *path);

#endif
