/* Layers. Each is an nf_module with the parameters, names and initial distributions of its namesake in torch.nn, in
 * NF_F32 on the context's device. nf_forward runs any of them. A constructor returns NULL on failure. */
#ifndef NEURALFORGE_NN_H
#define NEURALFORGE_NN_H

#include "init.h"
#include "module.h"
#include "ops.h"
#include "types.h"

/* The flags of the constructors. Each says which it takes. */
enum {
    NF_NO_BIAS = 1,
    NF_NO_AFFINE = 2, /* a norm with neither weight nor bias */
};

/* weight [out, in] and bias [out]. Takes NF_NO_BIAS. */
NF_API nf_module *nf_linear_new(nf_ctx *c, int64_t in, int64_t out, uint32_t flags);

/* weight [rows, width]. */
NF_API nf_module *nf_embedding_new(nf_ctx *c, int64_t rows, int64_t width);

/* Does nothing outside training. */
NF_API nf_module *nf_dropout_new(nf_ctx *c, double p);

/* A layer that calls a function, such as nf_relu or one of your own, in a scope. */
typedef nf_tensor *(*nf_layer_function)(nf_ctx *c, nf_tensor *x);
NF_API nf_module *nf_lambda_new(nf_ctx *c, nf_layer_function function);

/* Over the last axis, with weight [width] and, for LayerNorm, bias. PyTorch's eps for LayerNorm is 1e-5. Both take
 * NF_NO_AFFINE and NF_NO_BIAS. */
NF_API nf_module *nf_layer_norm_new(nf_ctx *c, int64_t width, double eps, uint32_t flags);
NF_API nf_module *nf_rms_norm_new(nf_ctx *c, int64_t width, double eps, uint32_t flags);

#endif
