/* An exported program, read and checked: a straight line of steps, each of which computes values from earlier ones and
 * changes none. Regions have been flattened, and in-place ops rewritten (import/reader/mutation.h). It needs no device.
 */
#ifndef NFI_IMPORT_PROGRAM_H
#define NFI_IMPORT_PROGRAM_H

#include "core/view.h"
#include "import/formula.h"
#include "import/package.h"

#include <string.h>

enum { NFI_MOST_STEPS = 1000000, NFI_MOST_NESTED_VIEWS = 1000 };

typedef struct {
    int64_t fixed;              /* -1 if it varies */
    const nfi_formula *formula; /* of one that varies; NULL if it was not understood */
} nfi_size;

/* NONE if the symbols (nullable) do not settle it. */
static inline nfi_value nfi_size_value(nfi_size size, const nfi_value *symbols) {
    if (size.fixed >= 0)
        return nfi_int_value(size.fixed);
    return size.formula && symbols ? nfi_formula_value(size.formula, symbols) : (nfi_value){0};
}

/* What PyTorch saw when it traced the model. */
typedef struct nfi_tensor_type {
    nfi_view example; /* the dtype and rank, with the lengths and strides for the example inputs */
    bool has_example; /* false where those depend on data */
    nfi_size sizes[NF_MAX_DIMS], strides[NF_MAX_DIMS], offset;
    const char *device;
} nfi_tensor_type;

/* A place for one value during a run. */
typedef struct {
    int index;
    int stored;                      /* its place among the stored tensors, or -1 */
    const nfi_tensor_type *type;     /* NULL for a number, and for a tensor that the file does not describe */
    const struct nfi_step *last_use; /* NULL if it is never used, or is kept */
    bool is_kept;                    /* until the run ends */
    bool is_input;
    bool is_fixed;                 /* the inputs' shapes settle it, unless it is random */
    bool outlasts_folding;         /* something other than a folded step takes it */
    const struct nfi_step *source; /* NULL if no step gives it */
} nfi_slot;

typedef struct nfi_step_input {
    const char *name;
    nfi_slot *slot;               /* NULL for a constant or a list */
    nfi_value constant;           /* of a list, only the kind and the count */
    struct nfi_step_input *items; /* of a list */
} nfi_step_input;

typedef enum {
    NFI_STEP_UNSUPPORTED,
    NFI_STEP_ATEN,
    NFI_STEP_SCALAR,
    NFI_STEP_POSITIONS, /* (x): 0, 1, 2 and so on, in x's shape */
    NFI_STEP_WRITE,     /* (old, values, positions): old with values at those positions, or with no positions at all */
} nfi_step_kind;

typedef enum { NFI_AUTOCAST_UNSET, NFI_AUTOCAST_OFF, NFI_AUTOCAST_ON } nfi_autocast;

/* The `with` blocks around a node. */
typedef struct {
    bool no_grad;
    nfi_autocast autocast;
} nfi_region;

typedef struct nfi_step {
    nfi_step_kind kind;
    nfi_scalar_op scalar_op;
    const nfi_aten_op *op;
    const char *name, *target; /* of the node that it comes from */
    nfi_region region;
    bool in_place;       /* the result takes the dtype of the first operand */
    bool keeps_gradient; /* a write that autograd does not see: the result's gradient goes to `old` */
    bool is_fixed;       /* so are its results */
    bool is_folded;      /* it is fixed, and computes tensors from tensors: see fold.c */
    int operand_count, result_count;
    nfi_step_input *operands;
    nfi_slot **results; /* each may be NULL */
    struct nfi_step *previous, *next;
} nfi_step;

/* A parameter, a buffer or a constant. */
typedef struct {
    const char *name;
    nfi_view layout; /* with no data */
    size_t entry;    /* its place in the archive's directory */
    uint64_t offset; /* of its first element in that entry */
    int64_t span;    /* the elements from there to its last */
    int first;       /* the first stored tensor that is this very one; its own place unless it is tied */
    bool is_tied, in_state_dict, is_param, needs_grad;
    nfi_slot *slot;    /* NULL if the graph does not take it */
    nfi_slot *written; /* the value that a run leaves in it, or NULL */
} nfi_stored;

/* An input or an output. A number passes as a tensor of rank 0. */
typedef struct {
    const char *name;
    const nfi_tensor_type *type;
    nfi_value_kind kind;
    nfi_step_input value;
    nfi_size number;   /* what an input that is a number must be */
    int first_symbol;  /* an input has one for each axis, or one for its number */
    nfi_slot *written; /* the value that a run leaves in an input, or NULL */
} nfi_port;

/* A guard, or one end of a range. */
typedef struct nfi_condition {
    const char *text;
    const nfi_formula *formula;
    bool is_range; /* may be about sizes that depend on data, and then has no value */
    struct nfi_condition *next;
} nfi_condition;

typedef struct {
    const char *name;
    int count;
    bool is_supported;
} nfi_feature;

typedef struct {
    nfi_pool pool;
    const char *torch_version;
    nfi_step *first, *last;
    int slot_count, symbol_count;
    nfi_stored *stored;
    int stored_count;
    nfi_port *inputs, *outputs;
    int input_count, output_count;
    nfi_condition *conditions;
    nfi_feature *features; /* the ops that it uses, and whatever else is unsupported, in order of first use */
    size_t feature_count;
    const char *remedy;  /* for what is unsupported; NULL for the usual one */
    bool is_supported;   /* else it cannot be run */
    bool is_training;    /* it drops values at random, or updates running statistics */
    bool has_false_axes; /* its types may have axes of length 1 that the tensors lack */
    bool needs_host;     /* it reads tensors' elements on the host */
} nfi_program;

/* Free it whether or not this succeeds. It keeps nothing of the package. What is unsupported is no failure here. */
nf_status nfi_program_read(nfi_program *program, const nfi_package *package, nfi_error *error);
void nfi_program_free(nfi_program *program);

/* The operand of this name, or NULL. */
static inline const nfi_step_input *nfi_step_operand(const nfi_step *step, const char *name) {
    for (int i = 0; i < step->operand_count; i++)
        if (step->operands[i].name && strcmp(step->operands[i].name, name) == 0)
            return &step->operands[i];
    return NULL;
}

#endif
