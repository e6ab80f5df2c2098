/* Random tensors. Each context has a counter-based generator (Philox4x32-10), seeded with 0 at first. A seed gives
 * the same stream on every backend. */
#ifndef NEURALFORGE_RANDOM_H
#define NEURALFORGE_RANDOM_H

#include "types.h"

NF_API nf_status nf_seed(nf_ctx *c, uint64_t seed);

/* Floats in [low, high). */
NF_API nf_tensor *nf_uniform(nf_ctx *c, nf_dtype dtype, const int64_t *dims, int ndim, double low, double high);

NF_API nf_tensor *nf_normal(nf_ctx *c, nf_dtype dtype, const int64_t *dims, int ndim, double mean, double std);

/* Zeroes each element with probability p, and divides the others by 1 - p. With p = 0 the result is a read-only
 * view of x. */
NF_API nf_tensor *nf_dropout(nf_ctx *c, nf_tensor *x, double p);

#endif
