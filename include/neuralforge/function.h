/* Differentiable functions with a user's own backward pass, activation checkpointing, and a checker of gradients. */
#ifndef NEURALFORGE_FUNCTION_H
#define NEURALFORGE_FUNCTION_H

#include "types.h"

enum { NF_MAX_FUNCTION_INPUTS = 8, NF_MAX_FUNCTION_OUTPUTS = 4 };

/* Both callbacks run in a scope of their own, with grad mode off. They fail by leaving an error on the context, or by
 * returning anything but NF_OK. The first sets every out[i]. */
typedef nf_status (*nf_forward_callback)(nf_ctx *c, nf_tensor *const *in, nf_tensor **out, void *user);

/* dout[i] is the gradient of float output i, of any strides, and zeros where none arrived. For each bit i of `wanted`,
 * set din[i] to a float tensor of input i's shape, or leave it NULL for zeros. Autocast is off. */
typedef nf_status (*nf_backward_callback)(nf_ctx *c, nf_tensor *const *in, nf_tensor *const *out,
                                          nf_tensor *const *dout, uint32_t wanted, nf_tensor **din, void *user);

typedef struct nf_function {
    uint32_t size, flags; /* size is sizeof(nf_function); flags is 0 */
    const char *name;     /* for messages; nullable */
    nf_forward_callback forward;
    nf_backward_callback backward;
    void *user;
    void (*release)(void *user); /* nullable; called once per nf_apply, on any thread, when no callback can follow */
    uint32_t unsaved_inputs, unsaved_outputs; /* bit i: backward does not need tensor i, and gets NULL for it */
} nf_function;

/* Runs function->forward on `in`, whose members may be NULL, and records the backward pass if an input needs gradients.
 * The results go to `out`, in the innermost scope, and are NULL on failure. The struct is copied. `release` is called
 * after a failure too, unless it is the struct's size that is wrong. */
NF_API nf_status nf_apply(nf_ctx *c, const nf_function *function, nf_tensor *const *in, int inputs, nf_tensor **out,
                          int outputs);

/* Activation checkpointing. As nf_apply, but the function has no backward callback and no unsaved tensors: forward runs
 * in the caller's grad mode, and its ops are differentiated as usual, also for parameters that are not in `in`. They
 * keep no activations, though. nf_backward runs forward again when it needs them, on the same inputs, with the same
 * modes and random numbers, and without updating batch norms' statistics. So forward must then do the same ops, and
 * whatever else it uses must last, unchanged, until `release`. Inside another such function, it is an ordinary call. */
NF_API nf_status nf_recompute(nf_ctx *c, const nf_function *function, nf_tensor *const *in, int inputs, nf_tensor **out,
                              int outputs);

/* Zero picks the default, which is for f64 or, if an input or the result is f32, for f32. */
typedef struct nf_gradcheck_opts {
    uint32_t size, flags; /* size is sizeof(nf_gradcheck_opts); flags is 0 */
    double step;          /* 1e-6, or 1e-2 */
    double atol, rtol;    /* 1e-5 and 1e-3, or 1e-3 and 1e-2 */
} nf_gradcheck_opts;

/* Compares the whole Jacobian that nf_backward gives for f with central differences, and fails with NF_ERR_AUTOGRAD,
 * naming the first entry that is off by more than atol + rtol * |difference|. f gets a parameter in place of each f32
 * or f64 input, and the others as they are. It runs twice per input element, so keep tensors small. opts is nullable.
 */
typedef nf_tensor *(*nf_checked_callback)(nf_ctx *c, nf_tensor *const *in, void *user);
NF_API nf_status nf_gradcheck(nf_ctx *c, nf_checked_callback f, void *user, nf_tensor *const *in, int inputs,
                              const nf_gradcheck_opts *opts);

#endif
