#ifndef NFI_KERNELS_QUANT_PRODUCT_HOPPER_PARAMS_H
#define NFI_KERNELS_QUANT_PRODUCT_HOPPER_PARAMS_H

#include "kernels/quant/product_params.h"
#include "kernels/sm90/tma_params.h"

enum {
    NFI_QUANT_GROUP_LINES = 64, /* the rows of the weight that a warpgroup takes */
    NFI_QUANT_STEP_BYTES = 128, /* of each of those, in a stage */
};

typedef struct {
    nfi_tensor_map x, values; /* the values as bytes */
    nfi_quant_product_params product;
} nfi_quant_hopper_params;

#endif
