/** @file
 * Writing a quantised copy of a model's folder. docs/guides/quantized-models.md is the manual. */
#ifndef NEURALFORGE_LLM_QUANTIZE_H
#define NEURALFORGE_LLM_QUANTIZE_H

#include "../quant.h"
#include "error.h"

typedef struct nf_llm_quantize_opts {
    uint32_t size;          /**< sizeof(nf_llm_quantize_opts) */
    nf_quant_format format; /**< required */
    /** The columns that share a scale, which must divide the inputs of every layer. 0 means a whole row in 8 bits, and
     * in 4 bits the largest of 128, 64, 32 and 16 that does. */
    int64_t group_size;
    int32_t asymmetric; /**< other than 0 for zero points, which NF_QUANT_FP8 cannot have */
    uint32_t reserved;  /**< 0 */
} nf_llm_quantize_opts;

/** An error is |rounded - original| / |original|, in the Frobenius norm. Later versions may add fields at the end. */
typedef struct nf_llm_quantize_progress {
    const char *layer;                 /**< the linear layer that has just been rounded */
    int32_t done, count;               /**< of such layers */
    int64_t group_size;                /**< as it was chosen, or 0 for a whole row */
    double error, total_error;         /**< of this layer, and of all so far */
    int64_t bytes_before, bytes_after; /**< of the layers so far */
} nf_llm_quantize_progress;

/** `progress` lasts for this call. Returning other than 0 stops the work, which then fails with NF_ERR_ARGUMENT. */
typedef int (*nf_llm_quantize_callback)(const nf_llm_quantize_progress *progress, void *user);

/** Rounds the linear layers of the blocks of the model in `model_folder` to the nearest values, and writes a
 * compressed-tensors folder. It works on the CPU, and holds one block at a time.
 * @param out_folder must be new or empty, and gets its config.json only after every other file
 * @param opts required
 * @param on_layer nullable: is called after each layer
 * @returns_status */
NF_API nf_status nf_llm_quantize(const char *model_folder, const char *out_folder, const nf_llm_quantize_opts *opts,
                                 nf_llm_quantize_callback on_layer, void *user, nf_llm_error *error);

#endif
