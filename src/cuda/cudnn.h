/* Convolution through cuDNN. */
#ifndef NFI_CUDA_CUDNN_H
#define NFI_CUDA_CUDNN_H

#include "core/image.h"
#include "cuda/runtime.h"

/* Runs scratch->call, whose operands are not empty, without its bias. Where cuDNN cannot, gives NF_OK and sets *refusal
 * to the reason, which has static storage. */
nf_status nfi_cudnn_convolve(nfi_scratch *scratch, const nfi_conv_operands *given, const char **refusal);

/* Makes the queue's handle if cuDNN is in use, which the first convolution does by itself. */
nf_status nfi_cudnn_start(const nfi_call *call);

/* For a queue whose work is done. */
void nfi_cudnn_release(nfi_cuda_queue *queue);

#endif
