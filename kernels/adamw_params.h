#ifndef NFI_ADAMW_PARAMS_H
#define NFI_ADAMW_PARAMS_H

enum { NFI_ADAMW_CHUNK = 4096, NFI_ADAMW_THREADS = 256 };

/* The nf_dtype of a parameter. */
enum { NFI_ADAMW_F32 = 1, NFI_ADAMW_F64, NFI_ADAMW_F16, NFI_ADAMW_BF16 };

/* nfi_optim_slot, whose header a kernel cannot include. The launcher checks that they agree. */
typedef struct {
    void *param, *grad, *moments[2];
    long long count, first_chunk, counter;
    int group, dtype;
} nfi_adamw_slot;

/* What one slot's step takes from its counter and its group. */
typedef struct {
    double shrink;               /* the weight decay, as a factor */
    double step_size, root_gain; /* with the two bias corrections */
} nfi_adamw_factors;

typedef struct {
    const nfi_adamw_slot *slots;
    const double *groups;
    long long *steps;
    nfi_adamw_factors *factors;
    const void *fault;
    long long slot_count;
    double beta1, beta2, eps;
} nfi_adamw_params;

#endif
