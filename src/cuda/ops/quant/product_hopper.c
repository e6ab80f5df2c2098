#include "cuda/ops/common/layout.h"
#include "cuda/ops/quant/product.h"
#include "kernels/quant/product_hopper_params.h"

enum { WARPGROUP = 128, MOST_STAGES = 8, LONGEST_SPAN = 128, BARRIER_BYTES = 1024, LEAST_STEPS = 2 /* of a split */ };

/* The most consumers that a multiprocessor holds. */
enum { MOST_CONSUMERS = 4 };

typedef struct {
    int consumers, resident;
    int64_t tiles, waves;
} block_shape;

static block_shape shape_of(const nfi_call *call, int consumers, int resident) {
    const int64_t tiles = nfi_ceil_div(call->in[NFI_QUANT_X]->dims[0], nfi_cuda_quant_tile_rows(call)) *
                          nfi_ceil_div(call->in[NFI_QUANT_VALUES]->dims[0], (int64_t)consumers * NFI_QUANT_GROUP_LINES);
    const int64_t slots = (int64_t)nfi_cuda_card_of(call)->multiprocessors * resident;
    return (block_shape){consumers, resident, tiles, nfi_ceil_div(tiles, slots)};
}

/* Small blocks fill the card with fewer splits, and start as soon as one of the previous kernel's has ended. But each
 * holds its own x, so with many rows fewer of them fit. A wave of large ones takes as long as 3.5 small ones in turn.
 */
static block_shape choose_shape(const nfi_call *call) {
    const int rows = nfi_cuda_quant_tile_rows(call);
    const block_shape small = shape_of(call, 1, rows <= 16 ? MOST_CONSUMERS : rows <= 32 ? 3 : 2);
    const block_shape large = shape_of(call, MOST_CONSUMERS, 1);
    return small.resident < MOST_CONSUMERS && 7 * large.waves < 2 * small.waves * small.resident ? large : small;
}

static nf_status map_factors(const nfi_call *call, int lines, nfi_quant_hopper_params *params) {
    nfi_view bytes = *call->in[NFI_QUANT_VALUES];
    bytes.dtype = NF_U8;
    NFI_TRY(nfi_cuda_tensor_map(call, &bytes, (const int[]){lines, NFI_QUANT_STEP_BYTES}, &params->values));
    return nfi_cuda_tensor_map(call, call->in[NFI_QUANT_X],
                               (const int[]){nfi_cuda_quant_tile_rows(call), NFI_SLAB_COLUMNS}, &params->x);
}

nf_status nfi_cuda_quant_hopper(const nfi_call *call, nfi_scratch *scratch) {
    const nfi_cuda_card *card = nfi_cuda_card_of(call);
    const nfi_view *values = call->in[NFI_QUANT_VALUES];
    const block_shape shape = choose_shape(call);
    const int rows = nfi_cuda_quant_tile_rows(call), lines = shape.consumers * NFI_QUANT_GROUP_LINES;
    const int stage_bytes = (lines + rows * (values->dtype == NF_U8 ? 4 : 2)) * NFI_QUANT_STEP_BYTES;
    const int room = (card->shared_bytes + NFI_BLOCK_RESERVE) / shape.resident - NFI_BLOCK_RESERVE - BARRIER_BYTES;
    const int stages = (int)nfi_min(room / stage_bytes, MOST_STAGES);
    const int64_t filling = (int64_t)card->multiprocessors * shape.resident / shape.tiles;
    const int splits =
        (int)nfi_max(nfi_min(filling, nfi_ceil_div(values->dims[1], NFI_QUANT_STEP_BYTES) / LEAST_STEPS), 1);
    const nfi_cuda_grid grid = {.blocks = shape.tiles * splits,
                                .threads = shape.consumers * WARPGROUP + (shape.consumers > 1 ? WARPGROUP : NFI_WARP),
                                .shared_bytes = stages * stage_bytes + BARRIER_BYTES,
                                .starts_early = true,
                                .why = "too few rows to unpack the weight first"};

    nfi_cuda_kernel kernel = {.file = "kernels/quant/product_hopper.cu", .entry = "quant_product_hopper"};
    nfi_cuda_define_quant_product(&kernel, call, LONGEST_SPAN);
    nfi_cuda_define(&kernel, "TILE_ROWS", rows);
    nfi_cuda_define(&kernel, "CONSUMERS", shape.consumers);
    nfi_cuda_define(&kernel, "STAGES", stages);
    nfi_cuda_define(&kernel, "RESIDENT", shape.resident);
    nfi_cuda_define(&kernel, "SHARED_BYTES", grid.shared_bytes);
    nfi_quant_hopper_params params = {0};
    NFI_TRY(map_factors(call, lines, &params));
    NFI_TRY(nfi_cuda_quant_params(call, splits, scratch, &params.product));
    NFI_TRY(nfi_cuda_launch(call, &kernel, grid, &params));
    return nfi_cuda_quant_sum(call, &params.product);
}
