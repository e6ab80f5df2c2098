/* Encoding. The text is cut at added tokens, then where it is not UTF-8, then by each pattern; BPE does the rest. */
#include "tokenizer_state.h"

#include "common/cli.h"
#include "utf8.h"

#include <string.h>

typedef struct {
    const tokenizer *t;
    token_list *tokens;
    pcre2_match_data *match;
} encoder;

static bool reserve(token_list *tokens, size_t more) {
    if (tokens->count + more <= tokens->capacity)
        return true;
    size_t capacity = 2 * (tokens->count + more);
    int32_t *grown = realloc(tokens->ids, capacity * sizeof *grown);
    if (!grown)
        return complain("out of memory for the text's tokens");
    tokens->ids = grown;
    tokens->capacity = capacity;
    return true;
}

static bool append(token_list *tokens, int32_t id) {
    if (!reserve(tokens, 1))
        return false;
    tokens->ids[tokens->count++] = id;
    return true;
}

int32_t vocabulary_id(const tokenizer *t, const char *written) {
    const json_t *number = json_object_get(t->vocabulary, written);
    return number ? (int32_t)json_number_value(number) : -1;
}

/* The id of a whole word in a byte-level vocabulary, or -1. `letters` is room for 2 * size + 1 bytes. */
static int32_t word_id(const tokenizer *t, const char *word, size_t size, char *letters) {
    char *end = letters;
    for (size_t i = 0; i < size; i++) {
        const unsigned letter = t->letters[(unsigned char)word[i]];
        if (letter >= 0x80)
            *end++ = (char)(0xc0 | letter >> 6);
        *end++ = (char)(letter >= 0x80 ? 0x80 | (letter & 0x3f) : letter);
    }
    *end = '\0';
    return vocabulary_id(t, letters);
}

/* The id of the text's first character in a SentencePiece vocabulary, or -1. */
static int32_t character_id(const tokenizer *t, const char *text, size_t size) {
    char character[5] = {0};
    memcpy(character, text, utf8_length(text, size));
    return character[0] ? vocabulary_id(t, character) : -1;
}

static bool encode_word(const encoder *e, const char *word, size_t size) {
    if (!reserve(e->tokens, size))
        return false;
    int32_t *ids = e->tokens->ids + e->tokens->count;
    /* The room for the word's ids is enough for its letters too. */
    const int32_t whole = e->t->ignore_merges ? word_id(e->t, word, size, (char *)ids) : -1;
    if (whole >= 0)
        return append(e->tokens, whole);
    size_t count = 0;
    for (size_t at = 0; at < size; count++) {
        const unsigned char byte = (unsigned char)word[at];
        const int32_t character = e->t->byte_level ? -1 : character_id(e->t, word + at, size - at);
        ids[count] = character >= 0 ? character : e->t->byte_ids[byte];
        if (ids[count] < 0)
            return complain("the vocabulary has no token for the byte 0x%02x", byte);
        at += character >= 0 ? utf8_announced_length(byte) : 1;
    }
    if (!bpe_apply(&e->t->merges, ids, &count))
        return complain("out of memory for a word of %zu bytes", size);
    e->tokens->count += count;
    return true;
}

/* Both the matches of a pattern and what lies between them are pieces. The text is valid UTF-8. */
static bool encode_pieces(const encoder *e, int pattern, const char *text, size_t size) {
    if (size > 0 && pattern == e->t->pattern_count)
        return encode_word(e, text, size);
    for (size_t at = 0; at < size;) {
        int found = pcre2_match(e->t->patterns[pattern], (PCRE2_SPTR)text, size, at,
                                PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, e->match, NULL);
        if (found < 0 && found != PCRE2_ERROR_NOMATCH)
            return complain("the tokenizer's pattern failed on the text, with PCRE2's error %d", found);
        const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(e->match);
        const size_t start = found < 0 ? size : bounds[0], end = found < 0 ? size : bounds[1];
        if (!encode_pieces(e, pattern + 1, text + at, start - at) ||
            !encode_pieces(e, pattern + 1, text + start, end - start))
            return false;
        at = end;
    }
    return true;
}

/* A run of bytes that are no UTF-8 is a word of its own, so that decoding gives every byte back. */
static bool encode_runs(const encoder *e, const char *text, size_t size) {
    for (size_t at = 0; at < size;) {
        const size_t start = at;
        while (at < size && utf8_length(text + at, size - at))
            at += utf8_announced_length((unsigned char)text[at]);
        const size_t invalid = at;
        while (at < size && !utf8_length(text + at, size - at))
            at++;
        if (!encode_pieces(e, 0, text + start, invalid - start) ||
            !encode_pieces(e, e->t->pattern_count, text + invalid, at - invalid))
            return false;
    }
    return true;
}

/* A stretch without added tokens, which is `first` if it begins the text. */
static bool encode_plain(const encoder *e, const char *text, size_t size, bool first) {
    if (size == 0)
        return true;
    const char *space = e->t->byte_level ? " " : SPACE_MARK;
    const size_t width = strlen(space);
    char *spaced = malloc((size + 1) * width), *end = spaced;
    if (!spaced)
        return complain("out of memory for the text");
    const space_prefix prefix = e->t->prefix;
    const bool has_space = text[0] == ' ' || (size >= width && memcmp(text, space, width) == 0);
    if (prefix == PREFIX_FORCED || (!has_space && (prefix == PREFIX_EACH || (prefix == PREFIX_FIRST && first))))
        end = mempcpy(end, space, width);
    for (size_t i = 0; i < size; i++)
        end = text[i] == ' ' ? mempcpy(end, space, width) : mempcpy(end, text + i, 1);
    const bool ok = encode_runs(e, spaced, (size_t)(end - spaced));
    free(spaced);
    return ok;
}

/* The longest added token that the text begins with, or -1. */
static int32_t added_token_at(const tokenizer *t, const char *text, size_t size) {
    int32_t best = -1;
    for (size_t i = 0; t->begins_added[(unsigned char)text[0]] && i < t->added_count; i++) {
        const spelling *s = &t->spellings[t->added[i]];
        if (s->size <= size && memcmp(text, s->bytes, s->size) == 0 && (best < 0 || s->size > t->spellings[best].size))
            best = t->added[i];
    }
    return best;
}

static bool encode_text(const encoder *e, const char *text, size_t size) {
    size_t done = 0;
    for (size_t at = 0; at < size;) {
        const int32_t id = added_token_at(e->t, text + at, size - at);
        if (id < 0) {
            at++;
            continue;
        }
        if (e->t->spellings[id].after_normalizer)
            return complain("the text spells %s, an added token that this tokenizer cannot match because it is "
                            "\"normalized\"",
                            e->t->spellings[id].bytes);
        if (!encode_plain(e, text + done, at - done, done == 0) || !append(e->tokens, id))
            return false;
        done = at += e->t->spellings[id].size;
    }
    return encode_plain(e, text + done, size - done, done == 0);
}

bool tokenizer_encode(const tokenizer *t, const char *text, size_t size, token_list *tokens) {
    const encoder e = {t, tokens, pcre2_match_data_create(1, NULL)};
    bool ok = e.match || complain("out of memory");
    for (int i = 0; ok && i < t->template_count; i++)
        ok = t->template[i] == THE_TEXT ? encode_text(&e, text, size) : append(tokens, t->template[i]);
    pcre2_match_data_free(e.match);
    return ok;
}

int32_t tokenizer_size(const tokenizer *t) {
    return t->size;
}

const char *tokenizer_bytes(const tokenizer *t, int32_t id, size_t *size) {
    const bool known = id >= 0 && id < t->size && t->spellings[id].bytes;
    *size = known ? t->spellings[id].size : 0;
    return known ? t->spellings[id].bytes : "";
}
