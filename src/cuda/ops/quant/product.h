/* A QUANT_LINEAR call on the tensor cores, which unpack the weight as they go. */
#ifndef NFI_CUDA_OPS_QUANT_PRODUCT_H
#define NFI_CUDA_OPS_QUANT_PRODUCT_H

#include "cuda/jit/launch.h"
#include "kernels/quant/product_params.h"
#include "primitives/scratch.h"

/* The shared memory that CUDA takes for itself in each block. */
enum { NFI_BLOCK_RESERVE = 1 << 10 };

/* Whether one of the two kernels takes the call, and is faster than unpacking the weight first. */
bool nfi_cuda_quant_prefers_tiles(const nfi_call *call);
nf_status nfi_cuda_quant_mma(const nfi_call *call, nfi_scratch *scratch);
nf_status nfi_cuda_quant_hopper(const nfi_call *call, nfi_scratch *scratch);

/* The rows of x in a tile. */
int nfi_cuda_quant_tile_rows(const nfi_call *call);

/* Defines what both kernels need. Their sums are scaled after at most longest_span columns, a power of two. */
void nfi_cuda_define_quant_product(nfi_cuda_kernel *kernel, const nfi_call *call, int longest_span);

/* The arguments of a product whose columns are split so many ways. */
nf_status nfi_cuda_quant_params(const nfi_call *call, int splits, nfi_scratch *scratch,
                                nfi_quant_product_params *params);

/* Adds up the splits, if there are several. */
nf_status nfi_cuda_quant_sum(const nfi_call *call, const nfi_quant_product_params *params);

#endif
