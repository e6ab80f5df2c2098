/** @file
 * Fine-tuning a language model, in full or with LoRA, on a text or on chats.
 *
 * A dataset or a trainer is for one thread at a time. docs/guides/fine-tuning.md has an example. */
#ifndef NEURALFORGE_LLM_FINETUNE_H
#define NEURALFORGE_LLM_FINETUNE_H

#include "error.h"

#include <stdbool.h>

/** @name Data */

/** A file's tokens, as rows of one length, some of which are held out. */
typedef struct nf_llm_dataset nf_llm_dataset;

typedef struct nf_llm_dataset_opts {
    uint32_t size;           /**< sizeof(nf_llm_dataset_opts) */
    bool chats;              /**< the file is JSON Lines of chats, and not plain text */
    bool truncate;           /**< cuts a chat that is longer than a row, which is otherwise an error */
    bool no_held_out;        /**< trains on the whole file; otherwise about a twentieth is held out */
    uint8_t reserved;        /**< 0 */
    const char *held_out;    /**< nullable: a file of the same kind to hold out instead */
    int64_t context;         /**< tokens in a row; 0 means default_context, or more if a chat needs it, up to 4096 */
    int64_t default_context; /**< 0 means 512. It is cut to the model's positions. */
} nf_llm_dataset_opts;

/** Reads the file at `path`, of at most 1 GiB, with the tokenizer and the chat template of `model_folder`. The message
 * for a bad line starts with "PATH:LINE: ". `opts` is nullable.
 * @returns_new{nf_llm_dataset_free} */
NF_API nf_llm_dataset *nf_llm_dataset_load(const char *model_folder, const char *path, const nf_llm_dataset_opts *opts,
                                           nf_llm_error *error);

/** Frees `dataset`. Free its trainers first. Takes NULL. */
NF_API void nf_llm_dataset_free(nf_llm_dataset *dataset);

typedef struct nf_llm_dataset_stats {
    uint32_t size, flags; /**< size is sizeof(nf_llm_dataset_stats); flags is 0 */
    int64_t context;
    int64_t chats, rows, tokens, targets; /**< to train on; the targets are the tokens that count in the loss */
    int64_t held_out_chats, held_out_rows;
    int64_t truncated_chats;
} nf_llm_dataset_stats;

/** Fills in the `stats` of `dataset`. The caller has set their size. @returns_status */
NF_API nf_status nf_llm_get_dataset_stats(const nf_llm_dataset *dataset, nf_llm_dataset_stats *stats,
                                          nf_llm_error *error);

/** Gives row `index`, from 0, of the endless sequence from `dataset` that a run with this `seed` trains on. Each of the
 * caller's arrays has room for `context` items.
 * @param[out] ids the row's tokens
 * @param[out] targets the token after each, or NF_IGNORE_INDEX where there is no loss
 * @param[out] positions restart at each chat, and at the padding that ends a row
 * @returns_status */
NF_API nf_status nf_llm_dataset_row(nf_llm_dataset *dataset, uint64_t seed, int64_t index, int32_t *ids,
                                    int32_t *targets, int32_t *positions, nf_llm_error *error);

/** @name Training */

/** A model, and the state of a run of AdamW on it. */
typedef struct nf_llm_trainer nf_llm_trainer;

typedef struct nf_llm_trainer_opts {
    uint32_t size;  /**< sizeof(nf_llm_trainer_opts) */
    nf_dtype dtype; /**< of the products: NF_F32, NF_BF16 or NF_F16; 0 means bf16 on a GPU, and f32 on the CPU */
    int64_t steps;  /**< of the whole run, over which the rate warms up and decays; 0 means 100 */
    int64_t batch;  /**< rows a step; 0 means 8 on a GPU, and 2 on the CPU */
    double lr;      /**< the peak rate; 0 means 5e-5, or 2e-4 with LoRA */
    uint64_t seed;  /**< for the rows, dropout and an adapter's first values */

    int64_t lora_rank; /**< 0 trains every weight, and then the next three must be 0 too */
    double lora_alpha; /**< 0 means twice the rank */
    double lora_dropout;
    /** Names of linear layers or their ends, with commas between them, such as "q_proj,v_proj". "all-linear" is every
     * one but lm_head, and is the default. */
    const char *lora_targets;

    /** Nullable: the file for nf_llm_trainer_checkpoint. If it exists the run goes on from it, and it must be a
     * checkpoint of the same model, data and options. With a checkpoint, the steps run in deterministic mode. */
    const char *checkpoint;
    bool recompute;      /**< activation checkpointing: less memory, for a second forward pass */
    bool random_weights; /**< starts from random weights, and reads none */
    uint8_t reserved[6]; /**< zeros */

    /** Other than 0 to train large layers with products in fp8, as nf_set_fp8 does. dtype is then bf16 by default. */
    int64_t fp8;
} nf_llm_trainer_opts;

/** Loads the model in `model_folder` onto the context's device, to train on `dataset`. It seeds the context's
 * generator, which nothing else should draw from during the run. The context and the dataset must outlive the trainer.
 * @param out_folder for nf_llm_trainer_save: it is made if need be, and must be empty
 * @param opts nullable
 * @returns_new{nf_llm_trainer_free} */
NF_API nf_llm_trainer *nf_llm_trainer_new(nf_ctx *c, const char *model_folder, nf_llm_dataset *dataset,
                                          const char *out_folder, const nf_llm_trainer_opts *opts, nf_llm_error *error);

/** Frees `trainer`. It saves nothing. Takes NULL. */
NF_API void nf_llm_trainer_free(nf_llm_trainer *trainer);

/** Counts the steps that `trainer` has taken, with those of a checkpoint.
 * @return Their number, or -1 for NULL. */
NF_API int64_t nf_llm_trainer_step_count(const nf_llm_trainer *trainer);

/** Counts the elements of the weights that `trainer` trains.
 * @return Their number, or -1 for NULL. */
NF_API int64_t nf_llm_trainer_parameter_count(const nf_llm_trainer *trainer);

/** Queues the next step of `trainer`. One past the run's last is an error.
 * @param[out] loss nullable: makes the call wait, and receives the mean over the batch's targets, in nats. A loss that
 *     is not finite is then an error.
 * @returns_status */
NF_API nf_status nf_llm_trainer_step(nf_llm_trainer *trainer, double *loss, nf_llm_error *error);

/** Writes to `*loss` the mean loss of the held-out targets, without dropout. It is an error if there are none, or if it
 * is not finite. The run of `trainer` does not change.
 * @returns_status */
NF_API nf_status nf_llm_trainer_evaluate(nf_llm_trainer *trainer, double *loss, nf_llm_error *error);

/** Replaces the checkpoint of `trainer` atomically. It refuses weights that are not finite. @returns_status */
NF_API nf_status nf_llm_trainer_checkpoint(nf_llm_trainer *trainer, nf_llm_error *error);

/** Writes the result of `trainer` to its output folder, once: a model as transformers saves it, or an adapter as PEFT
 * does. It replaces no file, and refuses weights that are not finite. The folder gets config.json or
 * adapter_config.json only when the rest is there.
 * @returns_status */
NF_API nf_status nf_llm_trainer_save(nf_llm_trainer *trainer, nf_llm_error *error);

#endif
