/** @file
 * Text to token ids and back, with the ids that transformers' AutoTokenizer gives for a Hugging Face folder.
 *
 * A tokenizer never changes once it is loaded, so any number of threads may use one. docs/reference/tokenizers.md has
 * more. */
#ifndef NEURALFORGE_LLM_TOKENIZER_H
#define NEURALFORGE_LLM_TOKENIZER_H

#include "error.h"

#include <stdbool.h>

typedef struct nf_tokenizer nf_tokenizer;

/** Reads the tokenizer in `folder`. A setting that would change the ids and is not implemented is an NF_ERR_UNAVAILABLE
 * that names it.
 * @returns_new{nf_tokenizer_free} */
NF_API nf_tokenizer *nf_tokenizer_load(const char *folder, nf_llm_error *error);

/** Frees `tokenizer`. Free its streams first. Takes NULL. */
NF_API void nf_tokenizer_free(nf_tokenizer *tokenizer);

/** @name The vocabulary */

/** Measures the vocabulary of `tokenizer`.
 * @return One more than the largest id, or -1 for NULL. */
NF_API int32_t nf_tokenizer_size(const nf_tokenizer *tokenizer);

/** Looks up `token`, as the vocabulary of `tokenizer` writes it, such as "<|im_end|>" or "##ing".
 * @return Its id, or -1. */
NF_API int32_t nf_tokenizer_id(const nf_tokenizer *tokenizer, const char *token);

/** Looks up `id` in the vocabulary of `tokenizer`.
 * @return How the vocabulary writes the token, or NULL if there is no such id.
 * @ownership The string is the tokenizer's, and lasts as long as it does. */
NF_API const char *nf_tokenizer_token(const nf_tokenizer *tokenizer, int32_t id);

/** Asks whether `id` is a special token of `tokenizer`: one that marks structure and is not text.
 * @return True if so, and false for any other id. */
NF_API bool nf_tokenizer_is_special(const nf_tokenizer *tokenizer, int32_t id);

/** Finds the token of `tokenizer` that has a `role`, such as "bos_token", "eos_token", "pad_token" or "boi_token".
 * @return Its id, or -1. */
NF_API int32_t nf_tokenizer_role_id(const nf_tokenizer *tokenizer, const char *role);

/** Lists the roles that have a token in `tokenizer`, as transformers' special_tokens_map does.
 * @return Role number `index`, from 0, or NULL past the end.
 * @ownership The string is the tokenizer's, and lasts as long as it does. */
NF_API const char *nf_tokenizer_role(const nf_tokenizer *tokenizer, int index);

/** @name Encoding */

/** The bytes of a text from start up to, but not including, end. */
typedef struct nf_tokenizer_range {
    size_t start, end;
} nf_tokenizer_range;

typedef struct nf_tokenizer_encode_opts {
    uint32_t size;  /**< sizeof(nf_tokenizer_encode_opts) */
    int bare;       /**< if not 0, adds no tokens round the text, such as `<s>` or [SEP]: add_special_tokens=False */
    int want_spans; /**< if not 0, fills in the result's spans */
    int want_types; /**< if not 0, fills in the result's types */
    /** Nullable: the second text of a pair, such as a question's context. */
    const char *pair;
    size_t pair_size;
    /** Ranges of the first text that stay text, in order and without overlap: no special token is made of any byte in
     * them, except the one for unknown text. The text is not cut at their edges, so the ids are otherwise those of
     * the whole text. */
    const nf_tokenizer_range *literals;
    size_t literal_count;
    /** Nullable: a chat template's source. Added tokens that it spells, such as `<tool_call>`, are kept out of the
     * literals too, although they are not marked special. Tokens of white space alone are not. */
    const char *chat_template;
} nf_tokenizer_encode_opts;

/** The arrays have `count` items each. */
typedef struct nf_tokenizer_encoding {
    size_t count;
    int32_t *ids;
    /** The bytes of its text that each token came from. Those of one text are in order and do not overlap. A span may
     * hold part of a character, and is empty for a token that the text does not spell. */
    nf_tokenizer_range *spans;
    int32_t *types; /**< BERT's token_type_ids */
} nf_tokenizer_encoding;

/** Encodes `size` bytes of `text`, at most 2^30, with `tokenizer`. Nothing is truncated or padded. A special token that
 * the text spells becomes its id: see the option `literals` for text that is not trusted. Bytes that are not UTF-8 get
 * a token each if the vocabulary has tokens for bytes, and are otherwise an NF_ERR_ARGUMENT.
 * @param opts nullable
 * @param[out] encoding receives the ids, and is empty after a failure
 * @returns_status
 * @ownership The caller frees the encoding's arrays with nf_tokenizer_encoding_free. */
NF_API nf_status nf_tokenizer_encode(const nf_tokenizer *tokenizer, const char *text, size_t size,
                                     const nf_tokenizer_encode_opts *opts, nf_tokenizer_encoding *encoding,
                                     nf_llm_error *error);

/** Frees the arrays of `encoding`, and leaves the struct empty. Takes NULL. */
NF_API void nf_tokenizer_encoding_free(nf_tokenizer_encoding *encoding);

/** @name Decoding
 * The text is always valid UTF-8: bytes that make no character become U+FFFD. It has a zero byte after it, and may have
 * others within. An id that is not in the vocabulary has no text. */

typedef struct nf_tokenizer_decode_opts {
    uint32_t size;    /**< sizeof(nf_tokenizer_decode_opts) */
    int skip_special; /**< if not 0, special tokens have no text */
    int continues;    /**< if not 0, the tokens follow others, so the first keeps the space in front of it */
} nf_tokenizer_decode_opts;

/** Decodes `count` `ids` with `tokenizer`.
 * @param opts nullable
 * @param[out] size nullable: receives the text's length in bytes
 * @return The text, or NULL on failure.
 * @ownership The caller frees it with free(). */
NF_API char *nf_tokenizer_decode(const nf_tokenizer *tokenizer, const int32_t *ids, size_t count,
                                 const nf_tokenizer_decode_opts *opts, size_t *size, nf_llm_error *error);

/** Decodes one token at a time. The pieces add up to what nf_tokenizer_decode gives. For one thread at a time. */
typedef struct nf_tokenizer_stream nf_tokenizer_stream;

/** Makes a stream that decodes with `tokenizer`. `opts` is nullable. @returns_new{nf_tokenizer_stream_free} */
NF_API nf_tokenizer_stream *nf_tokenizer_stream_new(const nf_tokenizer *tokenizer, const nf_tokenizer_decode_opts *opts,
                                                    nf_llm_error *error);

/** Frees `stream`. Takes NULL. */
NF_API void nf_tokenizer_stream_free(nf_tokenizer_stream *stream);

/** Gives `stream` the next `id`.
 * @param[out] size nullable: receives the text's length in bytes
 * @return The whole characters that the id completes, which may be none, or NULL on failure.
 * @ownership They are the stream's, and last until its next call. */
NF_API const char *nf_tokenizer_stream_push(nf_tokenizer_stream *stream, int32_t id, size_t *size, nf_llm_error *error);

/** Ends the text, and leaves `stream` as new.
 * @param[out] size nullable: receives the text's length in bytes
 * @return What was held back, or NULL on failure.
 * @ownership It is the stream's, and lasts until its next call. */
NF_API const char *nf_tokenizer_stream_finish(nf_tokenizer_stream *stream, size_t *size, nf_llm_error *error);

#endif
