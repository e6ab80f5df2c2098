/** @file
 * Generating text from one sequence at a time. Each new token is one launch of one captured graph. */
#ifndef NEURALFORGE_LLM_GENERATE_H
#define NEURALFORGE_LLM_GENERATE_H

#include "model.h"
#include "tokenizer.h"

/** Holds the key/value cache. A prompt that starts with tokens of the last call, as a chat's next turn does, runs only
 * from where it differs. */
typedef struct nf_llm_generator nf_llm_generator;

/** Makes a generator for `model`, whose draws come from the context's random generator. The context, the model and the
 * tokenizer must outlive it.
 * @param tokenizer nullable: without one, tokens have no text
 * @param adapter nullable: the folder of a LoRA adapter as PEFT writes it, which is applied without changing the model
 * @returns_new{nf_llm_generator_free} */
NF_API nf_llm_generator *nf_llm_generator_new(nf_ctx *c, const nf_llm_model *model, const nf_tokenizer *tokenizer,
                                              const char *adapter, nf_llm_error *error);

/** Frees `generator`. Takes NULL. */
NF_API void nf_llm_generator_free(nf_llm_generator *generator);

/** Receives a new token, with the whole UTF-8 characters that it completes, which last for this call and have a zero
 * byte after them. If the text ends inside a character, a last call with the id -1 gives U+FFFD. Returning other than 0
 * stops the generation. It must not use the generator. */
typedef int (*nf_llm_token_callback)(int32_t id, const char *text, size_t size, void *user);

/** Receives the logits [rows, vocabulary] of every position in order, a few rows in each call, starting with the
 * prompt's. No penalty has been applied. The tensor lasts for this call. */
typedef void (*nf_llm_logits_callback)(nf_ctx *c, nf_tensor *logits, void *user);

/** A field that is 0 has no effect, so a zeroed struct decodes greedily. The penalty, the temperature and
 * the three filters are applied in the order of their fields. */
typedef struct nf_llm_generate_opts {
    uint32_t size, flags;      /**< size is sizeof(nf_llm_generate_opts) */
    double repetition_penalty; /**< above 1, it lowers the logits of the tokens so far, with the prompt's */
    double temperature;        /**< divides the logits; 0 takes the likeliest token */
    int64_t top_k;             /**< keeps the k likeliest */
    double top_p;              /**< keeps the fewest whose chances add up to p */
    double min_p;              /**< keeps those with at least this share of the likeliest's chance */
    int64_t max_tokens;        /**< the most new tokens */
    int64_t max_length;        /**< without max_tokens, the most tokens with the prompt's */
    nf_llm_logits_callback on_logits;
} nf_llm_generate_opts;

enum {
    NF_LLM_IGNORE_END = 0x00400004,    /**< goes on past the model's end tokens */
    NF_LLM_CONTINUE_TEXT = 0x00800008, /**< the text continues the prompt's: special tokens and a first space stay */
};

/** Fills in `opts`, whose size the caller has set, as the generation_config.json of `model` says. Fails with
 * NF_ERR_UNAVAILABLE if the file asks for something that is not implemented, such as beam search.
 * @returns_status */
NF_API nf_status nf_llm_generate_defaults(const nf_llm_model *model, nf_llm_generate_opts *opts, nf_llm_error *error);

/** Why a generation stopped. */
typedef int32_t nf_llm_stop;
enum {
    NF_LLM_STOP_END = 0x2001, /**< the model drew an end token, which is not passed on */
    NF_LLM_STOP_LIMIT,        /**< max_tokens or max_length */
    NF_LLM_STOP_POSITIONS,    /**< the model has no more positions */
    NF_LLM_STOP_CALLBACK,
};

/** Continues a prompt, and passes each new token to `on_token`. `generator` can be used again after a failure.
 * @param prompt `count` ids. With none, it starts from the model's "bos_token_id".
 * @param opts NULL stands for nf_llm_generate_defaults, whereas a zeroed struct decodes greedily
 * @param user goes to both callbacks
 * @param[out] stop nullable: receives why it stopped, or 0 on failure
 * @returns_status */
NF_API nf_status nf_llm_generate(nf_llm_generator *generator, const int32_t *prompt, size_t count,
                                 const nf_llm_generate_opts *opts, nf_llm_token_callback on_token, void *user,
                                 nf_llm_stop *stop, nf_llm_error *error);

#endif
