/* cuBLASLt's fused linear + bias + GELU. */
#ifndef NFI_CUDA_MATMUL_H
#define NFI_CUDA_MATMUL_H

#include "core/op.h"

/* Runs a LINEAR_GELU call, with or without `pre`, through cuBLASLt's epilogue. Where that cannot take the call (the erf
 * form, f64, an empty k, no algorithm), queues nothing, and gives NF_OK with *ran false. */
nf_status nfi_cuda_linear_gelu_cublaslt(const nfi_call *call, bool *ran);

#endif
