/* Launches Hopper's linear + GELU kernel. */
#include "base/integer.h"
#include "cuda/families.h"
#include "cuda/launch.h"
#include "linear_gelu_hopper_params.h"

#include <math.h>

enum {
    THREADS = 384,
    CONSUMER_WARPS = 8,
    SLAB_ROW_BYTES = 128,
    MOST_STAGES = 8,
    BAND_ROWS = 2048,
    BARRIER_BYTES = 1024
};

const char *nfi_cuda_linear_gelu_hopper_refusal(const nfi_call *call) {
    const nfi_view *x = call->in[0], *weight = call->in[1], *bias = call->in[2];
    if (nfi_cuda_card_of(call)->tier < NFI_TIER_HOPPER)
        return "Hopper's kernel is not available on this card, or NF_KERNELS rules it out";
    if (!nfi_is_half(x->dtype))
        return "Hopper's kernel takes only f16 and bf16";
    if (!nfi_cuda_tma_fits(x) || !nfi_cuda_tma_fits(weight) || weight->dims[0] % 8 != 0 ||
        (bias && (uintptr_t)bias->data % 4 != 0))
        return "Hopper's kernel needs rows that are aligned to 16 bytes";
    if (nfi_max(nfi_max(x->dims[0], x->dims[1]), weight->dims[0]) > 1 << 30)
        return "Hopper's kernel counts rows in 32 bits";
    return NULL;
}

typedef struct {
    int rows, columns, cluster;
} tiling;

/* From the one that moves least data for each product to the one that spreads a small problem furthest. */
static const tiling tilings[] = {{128, 192, 2}, {128, 192, 1}, {128, 128, 2}, {128, 128, 1}, {64, 128, 1}, {64, 64, 1}};

/* A rough count of cycles. A step is bound by the tensor cores or by L2, and a tile's epilogue hides behind the next
 * tile's steps if there are enough of them. */
static double estimate_cycles(const nfi_call *call, tiling tile) {
    const double sums_per_cycle = 32, bytes_per_cycle = 56, epilogue_cycles_per_sum = 0.2;
    const int64_t rows = call->in[0]->dims[0], columns = call->in[1]->dims[0];
    const int64_t tiles = nfi_ceil_div(rows, (int64_t)tile.rows * tile.cluster) * nfi_ceil_div(columns, tile.columns);
    const int64_t waves = nfi_ceil_div(tiles * tile.cluster, nfi_cuda_card_of(call)->multiprocessors);
    const int64_t steps = nfi_ceil_div(call->in[0]->dims[1], NFI_SLAB_COLUMNS);
    const int64_t step_bytes = (nfi_min(rows, tile.rows) + tile.columns / tile.cluster) * SLAB_ROW_BYTES;
    const double sums = (double)tile.rows * tile.columns, epilogue = sums * epilogue_cycles_per_sum;
    const double products = (double)steps * fmax(sums / sums_per_cycle, (double)step_bytes / bytes_per_cycle);
    return (double)(waves - 1) * fmax(products, (products + epilogue) / 2) + products + epilogue;
}

static tiling choose_tiling(const nfi_call *call) {
    tiling best = tilings[0];
    for (int i = 1; i < NFI_COUNT(tilings); i++)
        if (estimate_cycles(call, tilings[i]) <
            0.96 * estimate_cycles(call, best)) /* closer than that, order decides */
            best = tilings[i];
    return best;
}

static nf_status map_rows(const nfi_call *call, const nfi_view *view, int rows, nfi_tensor_map *map) {
    return nfi_cuda_tensor_map(call, view, (const int[]){rows, NFI_SLAB_COLUMNS}, map);
}

nf_status nfi_cuda_linear_gelu_hopper(const nfi_call *call) {
    const nfi_view *x = call->in[0], *weight = call->in[1], *bias = call->in[2], *pre = call->out[1];
    const tiling tile = choose_tiling(call);
    nfi_hopper_linear_gelu params = {
        .bias = bias ? bias->data : NULL,
        .columns = (int)weight->dims[0],
        .k_steps = (int)nfi_ceil_div(x->dims[1], NFI_SLAB_COLUMNS),
        .row_tiles = (unsigned)nfi_ceil_div(x->dims[0], (int64_t)tile.rows * tile.cluster),
        .column_tiles = (unsigned)nfi_ceil_div(weight->dims[0], tile.columns),
        .band = (unsigned)(BAND_ROWS / (tile.rows * tile.cluster)),
    };
    NFI_TRY(map_rows(call, x, tile.rows, &params.x));
    NFI_TRY(map_rows(call, weight, tile.columns / tile.cluster, &params.weight));
    NFI_TRY(map_rows(call, call->out[0], NFI_STORE_ROWS, &params.y));
    if (pre)
        NFI_TRY(map_rows(call, pre, NFI_STORE_ROWS, &params.pre));

    const int stage_bytes = (tile.rows + tile.columns) * SLAB_ROW_BYTES;
    const int other_bytes = CONSUMER_WARPS * NFI_LINEAR_OUTBOX_SLOTS * NFI_STORE_BYTES + BARRIER_BYTES;
    const int stages = (int)nfi_min((nfi_cuda_card_of(call)->shared_bytes - other_bytes) / stage_bytes, MOST_STAGES);
    nfi_cuda_grid grid = {.threads = THREADS,
                          .shared_bytes = stages * stage_bytes + other_bytes,
                          .cluster = tile.cluster > 1 ? tile.cluster : 0,
                          .starts_early = true,
                          .why = "Hopper, a half dtype and aligned rows"};
    nfi_cuda_kernel kernel = {.file = "linear_gelu_hopper.cu", .entry = "linear_gelu_hopper"};
    nfi_cuda_define_type(&kernel, "ELEMENT", x->dtype);
    nfi_cuda_define(&kernel, "TILE_ROWS", tile.rows);
    nfi_cuda_define(&kernel, "TILE_COLUMNS", tile.columns);
    nfi_cuda_define(&kernel, "CLUSTER", tile.cluster);
    nfi_cuda_define(&kernel, "STAGES", stages);
    nfi_cuda_define(&kernel, "SHARED_BYTES", grid.shared_bytes);
    nfi_cuda_define(&kernel, "GELU_TANH", call->attrs.gelu_form == NF_GELU_TANH);
    nfi_cuda_define(&kernel, "SAVE_PRE", pre != NULL);

    int resident = 0;
    NFI_TRY(nfi_cuda_resident(call, &kernel, grid, &resident));
    grid.blocks = nfi_min((int64_t)params.row_tiles * params.column_tiles, resident) * tile.cluster;
    return nfi_cuda_launch(call, &kernel, grid, &params);
}
