/* What a work name, such as "attention fwd 4x16x4096x128 causal", asks for. */
#ifndef BENCH_WORK_H
#define BENCH_WORK_H

#include "../common/suite.h"

enum { MAX_INPUTS = 4, MAX_EXTENTS = 5, BROADCAST_AXIS = '1' };

typedef enum { COPY, MATMUL, EAGER_ADD, GELU, LAYER_NORM, RMS_NORM, LINEAR_GELU, ATTENTION, GENERIC } work_kind;

/* A work has up to five extents, named a to e. A tensor's shape is a string of those letters, with
 * BROADCAST_AXIS for a length of 1. */
typedef struct {
    char inputs[MAX_INPUTS][MAX_EXTENTS + 1], output[MAX_EXTENTS + 1];
    int samples[MAX_EXTENTS]; /* the positions along each extent that a check looks at; 0 for all */
    int batch_extents;        /* the cost is proportional to each of this many leading extents */
} work_layout;

/* How an input of a GENERIC work lies in memory. */
typedef struct {
    char order[MAX_EXTENTS + 1]; /* its extents, outermost first */
    int offset, step;            /* in elements */
} work_storage;

typedef struct {
    work_kind kind;
    work_layout layout;
    nf_dtype dtype;
    int64_t extents[MAX_EXTENTS];
    nf_gelu_form form;
    bool backward, causal, residual;
    const struct generic_op *op; /* of a GENERIC work */
    work_storage storage[MAX_INPUTS];
} work;

/* Returns false for a name of no known form. */
bool work_parse(work *w, const char *name, nf_dtype dtype);

/* The forms of the names, in words. */
extern const char work_forms[];

bool work_has_input(const work *w, int input);
bool work_needs_grad(const work *w, int input);

/* The least memory traffic of a memory-bound work, and the arithmetic of a compute-bound one. The other is 0. */
double work_bytes(const work *w);
double work_flops(const work *w);

/* Cuts the batch until the work suits a CPU. Returns the whole's cost over the slice's. */
double work_slice_for_cpu(work *w);

/* mask (nullable) replaces attention's causal flag. */
nf_tensor *work_forward(nf_ctx *c, const work *w, nf_tensor *const *inputs, nf_tensor *mask);

#endif
