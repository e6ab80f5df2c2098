/* Chooses the kernel for linear + bias + GELU. */
#include "cuda/linear_gelu.h"

#include "cuda/families.h"

nf_status nfi_cuda_linear_gelu(const nfi_call *call) {
    const char *not_hopper = nfi_cuda_linear_gelu_hopper_refusal(call);
    if (!not_hopper)
        return nfi_cuda_linear_gelu_hopper(call);
    const char *not_mma = nfi_cuda_linear_gelu_mma_refusal(call);
    return not_mma ? nfi_cuda_linear_gelu_portable(call, not_mma) : nfi_cuda_linear_gelu_mma(call, not_hopper);
}
