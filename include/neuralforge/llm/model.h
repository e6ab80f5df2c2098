/** @file
 * A language model from a Hugging Face folder: GPT-2, Llama, Mistral, Qwen2, Qwen3, Gemma 2, Gemma 3 (text), Phi-3 or
 * SmolLM3. What config.json asks for is done, or refused by name. Quantised weights stay packed on every device.
 * Activations are not quantised for them, unless nf_set_fp8 is on. */
#ifndef NEURALFORGE_LLM_MODEL_H
#define NEURALFORGE_LLM_MODEL_H

#include "error.h"

typedef struct nf_llm_model nf_llm_model;

enum {
    /** Reads no weights, and draws them with the context's generator instead. It is for benchmarks and tests. */
    NF_LLM_RANDOM_WEIGHTS = 0x00100001,
    /** Loads the base weights of a folder that also holds a LoRA adapter, which is otherwise refused. */
    NF_LLM_IGNORE_ADAPTER = 0x00200002,
};

typedef struct nf_llm_model_opts {
    uint32_t size, flags; /**< size is sizeof(nf_llm_model_opts) */
    nf_dtype dtype;       /**< NF_F32, NF_BF16 or NF_F16; 0 means bf16 on a GPU, and f32 on the CPU */
    uint32_t reserved;    /**< 0 */
} nf_llm_model_opts;

/** Loads the config.json, generation_config.json and safetensors of `folder` onto the context's device. The model does
 * not change afterwards and outlives the context, so any contexts of that device may use it at once. `opts` is
 * nullable.
 * @returns_new{nf_llm_model_free} */
NF_API nf_llm_model *nf_llm_model_load(nf_ctx *c, const char *folder, const nf_llm_model_opts *opts,
                                       nf_llm_error *error);

/** Frees `model`. Whatever was made from it must be freed first. Takes NULL. */
NF_API void nf_llm_model_free(nf_llm_model *model);

/** The family of `model`.
 * @return The "model_type" of its config.json, or "" for NULL.
 * @ownership The string lasts as long as the model. */
NF_API const char *nf_llm_model_type(const nf_llm_model *model);

/** The dtype in which `model` computes.
 * @return That of its float weights, or 0 for NULL. */
NF_API nf_dtype nf_llm_model_dtype(const nf_llm_model *model);

/** Counts the logits that `model` gives for a token.
 * @return Their number, or -1 for NULL. */
NF_API int64_t nf_llm_model_vocabulary_size(const nf_llm_model *model);

/** The limit on a sequence's length in `model`.
 * @return The most tokens, or -1 for NULL. */
NF_API int64_t nf_llm_model_max_length(const nf_llm_model *model);

#endif
