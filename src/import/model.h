/* A loaded model: a program, and the module that holds its tensors. */
#ifndef NFI_IMPORT_MODEL_H
#define NFI_IMPORT_MODEL_H

#include "import/program.h"
#include "nn/linear.h"

/* Where a stored tensor is. A module's may be replaced, as by a cast, so each run looks it up. */
typedef struct {
    nf_module *owner;
    size_t member;
    nf_tensor *constant; /* for one that state_dict leaves out */
    bool is_linear;      /* the weight of a Linear, which may gain an adapter or be quantised */
} nfi_home;

typedef struct {
    nfi_program program;
    nfi_home *homes; /* of each stored tensor */

    pthread_mutex_t lock;
    struct nfi_cached_graph *graphs; /* those that no call is using, the last used first */
    int max_graphs;
} nfi_model;

/* nf_pt2_load, once the options are checked and the package is open. */
nf_module *nfi_load_model(nf_ctx *c, nfi_package *package, const nf_pt2_opts *opts);

/* For a weight that has been quantised, its values. */
static inline nf_tensor *nfi_home_tensor(const nfi_home *home) {
    if (home->is_linear)
        return nfi_linear_tensor(home->owner);
    return home->owner ? nfi_member_tensor(home->owner, (int)home->member) : home->constant;
}

/* ---- weights.c ---- */

/* Reads the stored tensors into a tree under the root, converted unless dtype is 0. */
void nfi_load_weights(nf_ctx *c, nf_module *root, nfi_model *model, nfi_zip *zip, nf_dtype dtype);

/* The dtype that the float weights were converted to, or 0 if they have the file's. */
nf_dtype nfi_converted_dtype(const nfi_model *model);

/* ---- describe.c ---- */

void nfi_describe_model(const nf_module *module, FILE *out);

/* ---- inputs.c ---- */

/* Checks their dtypes, and that the model may write those that it does. */
bool nfi_check_model_inputs(nf_ctx *c, const char *op, const nfi_model *model, nf_tensor *const *inputs);

/* Gives the symbols their values, and holds the inputs to the exported shapes and conditions. */
bool nfi_bind_symbols(nf_ctx *c, const char *op, const nfi_program *program, nf_tensor *const *inputs,
                      nfi_value *symbols);

/* "[?, 3, 224, 224]", with the lengths that vary as far as the symbols (nullable) settle them. */
nfi_shape_text nfi_format_type(const nfi_tensor_type *type, const nfi_value *symbols);

/* ---- fold.c ---- */

typedef struct nfi_folded nfi_folded;

/* The results of the folded steps, for inputs of these shapes. NULL, with no error, if some are random. */
nfi_folded *nfi_fold(nf_ctx *c, const char *op, const nfi_model *model, nf_tensor *const *inputs);
void nfi_free_folded(nfi_folded *folded, const nfi_model *model);

/* ---- run.c ---- */

extern const nfi_layer_kind nfi_model_kind;

/* The module's model, or NULL if it is of another kind or has been freed. */
nfi_model *nfi_model_of(const nf_module *module);

/* Checks all that does not depend on the inputs' lengths, and sets each output to NULL. */
nfi_model *nfi_check_model_call(nf_ctx *c, const char *op, const nf_module *module, nf_tensor *const *inputs,
                                int input_count, nf_tensor **outputs, int output_count);

/* nf_pt2_run, after nfi_check_model_call. `folded` is nullable. */
void nfi_run_model(nf_ctx *c, const char *op, const nf_module *module, const nfi_folded *folded,
                   nf_tensor *const *inputs, nf_tensor **outputs);

/* ---- infer.c ---- */

void nfi_free_cached_graphs(struct nfi_cached_graph *first);

#endif
