/** @file
 * A module's weights, and the whole state of a training run, in safetensors files.
 *
 * Saving is atomic, as nf_save_safetensors is. Loading checks everything first, so a load that is refused changes
 * nothing; then it writes in place, so optimizers and captured graphs stay valid. docs/reference/files.md has the
 * format. */
#ifndef NEURALFORGE_CHECKPOINT_H
#define NEURALFORGE_CHECKPOINT_H

#include "data.h"
#include "dist.h"
#include "io.h"
#include "module.h"

/** Saves the parameters and buffers of `module` to `path`, under the names of PyTorch's state_dict. A tied parameter is
 * saved under each of its names. `opts` is nullable.
 * @returns_status */
NF_API nf_status nf_module_save(nf_ctx *c, const nf_module *module, const char *path, const nf_save_opts *opts);

enum {
    NF_LOAD_ALLOW_MISSING = 0x01400000, /**< what the archive lacks keeps its values */
    NF_LOAD_ALLOW_EXTRA = 0x04100000,   /**< what the module lacks is ignored */
};

/** Loads each parameter and buffer of `module` from `archive`, and converts float dtypes. A tied parameter needs one of
 * its names, and if there are several they must hold the same bytes. A load that would match no tensor is always
 * refused. If a read fails part way through a load of more than 16 MiB, the error says that tensors may be overwritten.
 * @param prefix nullable: goes before each path, and names without it are ignored. "model." takes the weights of a
 *     checkpoint.
 * @param flags any of NF_LOAD_ALLOW_MISSING and NF_LOAD_ALLOW_EXTRA
 * @returns_status */
NF_API nf_status nf_module_load(nf_ctx *c, nf_module *module, nf_archive *archive, const char *prefix, uint32_t flags);

/** What a checkpoint holds, along with the context's random generator. An array may be NULL if its count is 0. */
typedef struct nf_training_state {
    uint32_t size, flags;            /**< size is sizeof(nf_training_state); flags is 0 */
    nf_module *module;               /**< must hold every parameter of the optimizers */
    nf_optimizer *const *optimizers; /**< each with its settings, schedule and loss scale */
    int64_t optimizer_count;
    int64_t *position; /**< numbers of the caller's own, such as the count of steps */
    int64_t position_count;

    /** Nullable. With it, saving and loading are collectives. Rank 0 saves its own state and the whole of any sharded
     * optimizer, so the file is as one rank's, and loads on any number. Every rank reads it, and gets its own seed. */
    nf_comm *comm;

    /** Nullable. Its position, seed and shuffling are saved. A file saved with no loader leaves it as it is. */
    nf_loader *loader;
} nf_training_state;

/** Saves `state` to `path`. Gradients are not saved, so call it between steps.
 * @param opts nullable; metadata keys that start with "neuralforge." are reserved
 * @returns_status */
NF_API nf_status nf_checkpoint_save(nf_ctx *c, const nf_training_state *state, const char *path,
                                    const nf_save_opts *opts);

/** Restores all of `state` from `archive`, and fills in its position. The run must be built as the saved one was: the
 * same tensors, dtypes and settings of layers, and optimizers of the same kinds and groups, with clipping and loss
 * scaling on or off alike. The device may differ. Every later release loads what this one saves. A read that
 * fails part way is as in nf_module_load.
 * @returns_status */
NF_API nf_status nf_checkpoint_load(nf_ctx *c, const nf_training_state *state, nf_archive *archive);

#endif
