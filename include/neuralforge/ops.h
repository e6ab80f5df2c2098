/* Operations on tensors. Semantics are PyTorch's, but for the differences that docs/pytorch.md lists.
 *
 * Every op takes any strides and empty axes, returns a new handle in the innermost scope, and returns NULL on failure.
 * A negative axis counts from the end. Dtypes never mix outside autocast. */
#ifndef NEURALFORGE_OPS_H
#define NEURALFORGE_OPS_H

#include "types.h"

/* ---- Views and copies ---- */

/* Floats become integers by truncation; NaN becomes 0. Shares x's memory, read-only, if the dtype is x's own. */
NF_API nf_tensor *nf_cast(nf_ctx *c, nf_tensor *x, nf_dtype dtype);

/* One length may be -1. Shares x's memory where the strides allow, so the result is always read-only. */
NF_API nf_tensor *nf_reshape(nf_ctx *c, nf_tensor *x, const int64_t *dims, int ndim);

/* x in row-major order, copied only if needed, and so read-only. */
NF_API nf_tensor *nf_contiguous(nf_ctx *c, nf_tensor *x);

/* A writable row-major copy. */
NF_API nf_tensor *nf_clone(nf_ctx *c, nf_tensor *x);

/* Views, writable if x is. */
NF_API nf_tensor *nf_transpose(nf_ctx *c, nf_tensor *x, int axis0, int axis1);
NF_API nf_tensor *nf_permute(nf_ctx *c, nf_tensor *x, const int64_t *axes, int naxes);

/* As Python's x[start:stop:step] along axis, with step > 0: negative bounds count from the end, and bounds past an
 * end are clamped. */
NF_API nf_tensor *nf_slice(nf_ctx *c, nf_tensor *x, int axis, int64_t start, int64_t stop, int64_t step);

/* A view that needs no gradient. */
NF_API nf_tensor *nf_detach(nf_ctx *c, nf_tensor *x);

/* A read-only view broadcast to dims, in which -1 keeps an axis's length. */
NF_API nf_tensor *nf_expand(nf_ctx *c, nf_tensor *x, const int64_t *dims, int ndim);

/* ---- Pointwise, with broadcasting ---- */

NF_API nf_tensor *nf_add(nf_ctx *c, nf_tensor *a, nf_tensor *b);
NF_API nf_tensor *nf_sub(nf_ctx *c, nf_tensor *a, nf_tensor *b);
NF_API nf_tensor *nf_mul(nf_ctx *c, nf_tensor *a, nf_tensor *b);
NF_API nf_tensor *nf_div(nf_ctx *c, nf_tensor *a, nf_tensor *b); /* floats only */
NF_API nf_tensor *nf_neg(nf_ctx *c, nf_tensor *x);
NF_API nf_tensor *nf_relu(nf_ctx *c, nf_tensor *x);

/* For an integer tensor, value must be a whole number that its dtype holds. */
NF_API nf_tensor *nf_add_scalar(nf_ctx *c, nf_tensor *x, double value);
NF_API nf_tensor *nf_mul_scalar(nf_ctx *c, nf_tensor *x, double value);

typedef int32_t nf_gelu_form;
enum { NF_GELU_ERF = 0, NF_GELU_TANH };
NF_API nf_tensor *nf_gelu(nf_ctx *c, nf_tensor *x, nf_gelu_form form);

/* ---- Reductions. Pass NF_DIMS(...) or NF_ALL_AXES; an empty list of axes is an error. ---- */

enum { NF_KEEP_DIMS = 1 };

/* Integers and bools sum to NF_I64. */
NF_API nf_tensor *nf_sum(nf_ctx *c, nf_tensor *x, const int64_t *axes, int naxes, uint32_t flags);
NF_API nf_tensor *nf_mean(nf_ctx *c, nf_tensor *x, const int64_t *axes, int naxes, uint32_t flags);

/* As torch.amax: NaN wins, and ties share the gradient. */
NF_API nf_tensor *nf_max(nf_ctx *c, nf_tensor *x, const int64_t *axes, int naxes, uint32_t flags);

/* The NF_I64 position of the first maximum. */
NF_API nf_tensor *nf_argmax(nf_ctx *c, nf_tensor *x, int axis, uint32_t flags);

NF_API nf_tensor *nf_softmax(nf_ctx *c, nf_tensor *x, int axis);

/* ---- Products ---- */

/* As torch.matmul, for floats: leading axes broadcast, and an operand of rank 1 is a vector. */
NF_API nf_tensor *nf_matmul(nf_ctx *c, nf_tensor *a, nf_tensor *b);

/* x is [..., in], weight is [out, in], and bias (nullable) is [out]. */
NF_API nf_tensor *nf_linear(nf_ctx *c, nf_tensor *x, nf_tensor *weight, nf_tensor *bias);

/* nf_gelu of nf_linear, in one kernel. */
NF_API nf_tensor *nf_linear_gelu(nf_ctx *c, nf_tensor *x, nf_tensor *weight, nf_tensor *bias, nf_gelu_form form);

/* Rows of table, which is [rows, width]. indices is NF_I32 or NF_I64, of any shape. */
NF_API nf_tensor *nf_embedding(nf_ctx *c, nf_tensor *table, nf_tensor *indices);

/* ---- Norms over the last axis. weight and bias are nullable. ---- */

NF_API nf_tensor *nf_layer_norm(nf_ctx *c, nf_tensor *x, nf_tensor *weight, nf_tensor *bias, double eps);
NF_API nf_tensor *nf_rms_norm(nf_ctx *c, nf_tensor *x, nf_tensor *weight, double eps);

/* The norm of x + residual, which have one shape, in one kernel. *sum (nullable) receives x + residual. Under autocast
 * the sum is f32 and the result is in the autocast dtype, ready for the product that follows. */
NF_API nf_tensor *nf_add_layer_norm(nf_ctx *c, nf_tensor *x, nf_tensor *residual, nf_tensor *weight, nf_tensor *bias,
                                    double eps, nf_tensor **sum);
NF_API nf_tensor *nf_add_rms_norm(nf_ctx *c, nf_tensor *x, nf_tensor *residual, nf_tensor *weight, double eps,
                                  nf_tensor **sum);

/* ---- Attention ---- */

enum {
    NF_ATTN_CAUSAL = 1, /* the last query lines up with the tensor's last key */
    NF_ATTN_CACHE = 2,  /* with NF_ATTN_CAUSAL: it lines up with key kv_lengths[b] - 1 instead */
};

typedef struct {
    uint32_t size, flags;  /* size is sizeof(nf_attention_opts) */
    nf_tensor *mask;       /* broadcast to [batch, heads, q_len, kv_len]: bool (true attends) or additive */
    nf_tensor *kv_lengths; /* NF_I32 [batch]: the keys in use, for padded batches and caches */
    double scale;          /* 0 means 1/sqrt(d) */
    double dropout;
} nf_attention_opts;

/* softmax(scale q k^T + mask) v, without storing the scores. q is [batch, heads, q_len, d]; k and v are
 * [batch, kv_heads, kv_len, d], where kv_heads divides heads and d is at most 256. An additive mask is f32 or of q's
 * dtype. A query that sees no key gives zeros. Keys and values past kv_lengths may hold anything. opts is nullable. */
NF_API nf_tensor *nf_attention(nf_ctx *c, nf_tensor *q, nf_tensor *k, nf_tensor *v, const nf_attention_opts *opts);

/* ---- Losses ---- */

enum { NF_IGNORE_INDEX = -100 };

/* How a loss combines its terms. */
typedef int32_t nf_reduction;
enum { NF_REDUCE_MEAN = 0, NF_REDUCE_SUM, NF_REDUCE_NONE };

typedef struct nf_cross_entropy_opts {
    uint32_t size; /* sizeof(nf_cross_entropy_opts) */
    nf_reduction reduction;
    double label_smoothing;
} nf_cross_entropy_opts;

/* logits is [..., classes], and targets is NF_I32 or NF_I64 [...]. The result is NF_F32 (NF_F64 for f64 logits). With
 * no options it is the mean over the targets that are not NF_IGNORE_INDEX, or 0 if all are. */
NF_API nf_tensor *nf_cross_entropy(nf_ctx *c, nf_tensor *logits, nf_tensor *targets, const nf_cross_entropy_opts *opts);

#endif
