#include "adamw_params.h"
#include "cuda/families.h"
#include "cuda/layout.h"

#define SAME_PLACE(field) (offsetof(nfi_adamw_slot, field) == offsetof(nfi_optim_slot, field))
_Static_assert(sizeof(nfi_adamw_slot) == sizeof(nfi_optim_slot) && SAME_PLACE(param) && SAME_PLACE(grad) &&
                   SAME_PLACE(moments) && SAME_PLACE(count) && SAME_PLACE(first_chunk) && SAME_PLACE(counter) &&
                   SAME_PLACE(group) && SAME_PLACE(dtype),
               "the kernel reads the optimizer's slots");
_Static_assert((int)NFI_ADAMW_CHUNK == (int)NFI_OPTIM_CHUNK, "a block takes one chunk");
_Static_assert((int)NFI_ADAMW_F32 == (int)NF_F32 && (int)NFI_ADAMW_F64 == (int)NF_F64 &&
                   (int)NFI_ADAMW_F16 == (int)NF_F16 && (int)NFI_ADAMW_BF16 == (int)NF_BF16,
               "the kernel reads a slot's dtype");

static nf_status launch(const nfi_call *call, const char *entry, int64_t blocks, const nfi_adamw_params *params) {
    const nfi_cuda_kernel kernel = {.file = "adamw.cu", .entry = entry};
    return nfi_cuda_launch(call, &kernel, (nfi_cuda_grid){.blocks = blocks, .threads = NFI_ADAMW_THREADS}, params);
}

static nf_status step(const nfi_call *call, nfi_scratch *scratch) {
    const nfi_adamw_params params = {
        .slots = call->in[0]->data,
        .groups = call->in[1]->data,
        .steps = call->out[0]->data,
        .factors = nfi_scratch_alloc(scratch, sizeof(nfi_adamw_factors) * call->attrs.adamw.slots),
        .fault = nfi_cuda_fault_flag(call),
        .slot_count = call->attrs.adamw.slots,
        .beta1 = call->attrs.adamw.beta1,
        .beta2 = call->attrs.adamw.beta2,
        .eps = call->attrs.adamw.eps,
    };
    if (!params.factors)
        return call->error->status;
    NFI_TRY(launch(call, "adamw_advance", nfi_ceil_div(params.slot_count, NFI_ADAMW_THREADS), &params));
    return launch(call, "adamw_update", call->attrs.adamw.chunks, &params);
}

nf_status nfi_cuda_adamw(const nfi_call *call) {
    return nfi_cuda_with_scratch(call, step);
}
