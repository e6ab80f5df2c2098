/* Chooses how to multiply by a quantised weight, mostly by the rows of x. */
#include "cuda/ops/common/layout.h"
#include "cuda/ops/families.h"
#include "cuda/ops/quant/product.h"
#include "primitives/decode.h"

/* The same work as a MATVEC call, if that fits. */
static nfi_call as_matvec(const nfi_call *call) {
    nfi_call matvec = *call;
    for (int i = 0; i < NFI_MAX_INPUTS; i++)
        matvec.in[i] = NULL;
    matvec.in[NFI_MATVEC_X] = call->in[NFI_QUANT_X];
    matvec.in[NFI_MATVEC_WEIGHT] = call->in[NFI_QUANT_VALUES];
    matvec.in[NFI_MATVEC_BIAS] = call->in[NFI_QUANT_BIAS];
    matvec.in[NFI_MATVEC_SCALES] = call->in[NFI_QUANT_SCALES];
    matvec.in[NFI_MATVEC_ZERO_POINTS] = call->in[NFI_QUANT_ZERO_POINTS];
    matvec.attrs = (nfi_attrs){
        .matvec = {.group_size = (int32_t)call->attrs.quant.group_size, .settled = call->attrs.quant.settled}};
    return matvec;
}

static nf_status unpack_and_multiply(const nfi_call *call, nfi_scratch *scratch) {
    const nfi_view *x = call->in[NFI_QUANT_X], *values = call->in[NFI_QUANT_VALUES];
    nfi_view weight = nfi_view_dense(NULL, x->dtype, NF_DIMS(values->dims[0], call->attrs.quant.columns));
    NFI_TRY(nfi_scratch_like(scratch, &weight, x->dtype, &weight));
    NFI_TRY(nfi_call_op(call, (nfi_call){.op = NFI_OP_DEQUANTIZE,
                                         .in = {values, call->in[NFI_QUANT_SCALES], call->in[NFI_QUANT_ZERO_POINTS]},
                                         .out = {&weight},
                                         .attrs = call->attrs}));
    if (!call->attrs.quant.backwards)
        nfi_view_transpose(&weight, 0, 1);
    return nfi_call_op(
        call,
        (nfi_call){.op = NFI_OP_MATMUL, .in = {x, &weight, call->in[NFI_QUANT_BIAS]}, .out = {call->out[NFI_QUANT_Y]}});
}

nf_status nfi_cuda_quant_linear(const nfi_call *call) {
    const nfi_call matvec = as_matvec(call);
    const bool tiles = nfi_cuda_quant_prefers_tiles(call), hopper = nfi_cuda_card_of(call)->tier == NFI_TIER_HOPPER;
    const bool streams = !call->attrs.quant.backwards && nfi_matvec_fits(matvec.in, call->attrs.quant.group_size);
    if (streams && !(tiles && hopper && call->in[NFI_QUANT_X]->dims[0] > NFI_QUANT_STREAMED_ROWS))
        return nfi_cuda_matvec(&matvec);
    if (!tiles)
        return nfi_cuda_with_scratch(call, unpack_and_multiply);
    return nfi_cuda_with_scratch(call, hopper ? nfi_cuda_quant_hopper : nfi_cuda_quant_mma);
}
