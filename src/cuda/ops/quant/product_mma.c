#include "cuda/ops/common/layout.h"
#include "cuda/ops/quant/product.h"

enum { WARPS = 4, MOST_STAGES = 5, LEAST_COLUMNS = 512 /* of a split */ };

typedef struct {
    int tile_rows, depth, stages, stage_bytes, resident, splits;
    int64_t tiles;
} product_plan;

static int stage_bytes(const product_plan *plan, bool int4) {
    const int line = int4 ? plan->depth / 2 + NFI_QUANT_INT4_PADDING : plan->depth + NFI_QUANT_8BIT_PADDING;
    return WARPS * NFI_QUANT_WARP_LINES * line + plan->tile_rows * (2 * plan->depth + NFI_QUANT_X_PADDING);
}

static product_plan plan_for(const nfi_call *call) {
    const nfi_cuda_card *card = nfi_cuda_card_of(call);
    const nfi_view *values = call->in[NFI_QUANT_VALUES];
    const int64_t rows = call->in[NFI_QUANT_X]->dims[0], columns = call->attrs.quant.columns;
    const bool int4 = values->dtype == NF_U8;
    const bool deep = int4 && rows <= 16; /* a step of 128 columns would be too little work between barriers */
    product_plan plan = {.tile_rows = nfi_cuda_quant_tile_rows(call), .depth = deep ? 256 : 128};
    while (2 * stage_bytes(&plan, int4) > card->shared_bytes) /* as with 8 bits on Turing */
        plan.tile_rows /= 2;
    plan.stage_bytes = stage_bytes(&plan, int4);

    const int room = card->shared_bytes + NFI_BLOCK_RESERVE;
    plan.resident = deep || plan.tile_rows > 32 ? 2 : 3;
    plan.resident = (int)nfi_max(nfi_min(plan.resident, room / (2 * plan.stage_bytes + NFI_BLOCK_RESERVE)), 1);
    plan.stages = (int)nfi_min((room / plan.resident - NFI_BLOCK_RESERVE) / plan.stage_bytes, MOST_STAGES);

    plan.tiles =
        nfi_ceil_div(rows, plan.tile_rows) * nfi_ceil_div(values->dims[0], (int64_t)WARPS * NFI_QUANT_WARP_LINES);
    const int64_t filling = (int64_t)card->multiprocessors * plan.resident / plan.tiles;
    plan.splits = (int)nfi_max(nfi_min(filling, columns / LEAST_COLUMNS), 1);
    return plan;
}

nf_status nfi_cuda_quant_mma(const nfi_call *call, nfi_scratch *scratch) {
    const product_plan plan = plan_for(call);
    nfi_cuda_kernel kernel = {.file = "kernels/quant/product_mma.cu", .entry = "quant_product"};
    nfi_cuda_define_quant_product(&kernel, call, plan.depth);
    nfi_cuda_define(&kernel, "TILE_ROWS", plan.tile_rows);
    nfi_cuda_define(&kernel, "THREADS", (int64_t)WARPS * NFI_WARP);
    nfi_cuda_define(&kernel, "DEPTH", plan.depth);
    nfi_cuda_define(&kernel, "STAGES", plan.stages);
    nfi_cuda_define(&kernel, "RESIDENT", plan.resident);
    const nfi_cuda_grid grid = {.blocks = plan.tiles * plan.splits,
                                .threads = WARPS * NFI_WARP,
                                .shared_bytes = plan.stages * plan.stage_bytes,
                                .starts_early = true,
                                .why = "too few rows to unpack the weight first"};
    nfi_quant_product_params params;
    NFI_TRY(nfi_cuda_quant_params(call, plan.splits, scratch, &params));
    NFI_TRY(nfi_cuda_launch(call, &kernel, grid, &params));
    return nfi_cuda_quant_sum(call, &params);
}
