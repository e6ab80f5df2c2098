/* Launches Hopper's linear + GELU kernel. */
#include "base/integer.h"
#include "cuda/families.h"
#include "cuda/knob.h"
#include "cuda/launch.h"
#include "linear_gelu_hopper_params.h"

enum { THREADS = 384, CONSUMER_WARPS = 8, SLAB_ROW_BYTES = 128, MOST_STAGES = 8 };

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
    bool cooperative;
} tiling;

static nf_status map_rows(const nfi_call *call, const nfi_view *view, int rows, nfi_tensor_map *map) {
    return nfi_cuda_tensor_map(call, view, (const int[]){rows, NFI_SLAB_COLUMNS}, map);
}

nf_status nfi_cuda_linear_gelu_hopper(const nfi_call *call) {
    const nfi_view *x = call->in[0], *weight = call->in[1], *bias = call->in[2], *pre = call->out[1];
    const tiling tile = {nfi_knob("LG_ROWS", 128), nfi_knob("LG_COLUMNS", 192), nfi_knob("LG_CLUSTER", 2),
                         nfi_knob("LG_COOP", 0)};
    nfi_hopper_linear_gelu params = {
        .bias = bias ? bias->data : NULL,
        .columns = (int)weight->dims[0],
        .k_steps = (int)nfi_ceil_div(x->dims[1], NFI_SLAB_COLUMNS),
        .row_tiles = (unsigned)nfi_ceil_div(x->dims[0], (int64_t)tile.rows * tile.cluster),
        .column_tiles = (unsigned)nfi_ceil_div(weight->dims[0], tile.columns),
        .band = (unsigned)(nfi_knob("LG_BAND", 2048) / (tile.rows * tile.cluster)),
    };
    NFI_TRY(map_rows(call, x, tile.rows, &params.x));
    NFI_TRY(map_rows(call, weight, tile.columns / tile.cluster, &params.weight));
    NFI_TRY(map_rows(call, call->out[0], NFI_STORE_ROWS, &params.y));
    if (pre)
        NFI_TRY(map_rows(call, pre, NFI_STORE_ROWS, &params.pre));

    const int slots = nfi_knob("LG_SLOTS", 1), stage_bytes = (tile.rows + tile.columns) * SLAB_ROW_BYTES;
    const int other_bytes = CONSUMER_WARPS * slots * NFI_STORE_BYTES + NFI_CONTROL_BYTES;
    const int stages = (int)nfi_min((nfi_cuda_card_of(call)->shared_bytes - other_bytes) / stage_bytes, MOST_STAGES);
    nfi_cuda_grid grid = {.threads = THREADS,
                          .shared_bytes = stages * stage_bytes + other_bytes,
                          .cluster = tile.cluster > 1 ? tile.cluster : 0,
                          .why = "Hopper, a half dtype and aligned rows"};
    nfi_cuda_kernel kernel = {.file = "linear_gelu_hopper.cu", .entry = "linear_gelu_hopper"};
    nfi_cuda_define_type(&kernel, "ELEMENT", x->dtype);
    nfi_cuda_define(&kernel, "TILE_ROWS", tile.rows);
    nfi_cuda_define(&kernel, "TILE_COLUMNS", tile.columns);
    nfi_cuda_define(&kernel, "CLUSTER", tile.cluster);
    nfi_cuda_define(&kernel, "COOPERATIVE", tile.cooperative);
    nfi_cuda_define(&kernel, "STAGES", stages);
    nfi_cuda_define(&kernel, "OUTBOX_SLOTS", slots);
    nfi_cuda_define(&kernel, "SHARED_BYTES", grid.shared_bytes);
    nfi_cuda_define(&kernel, "GELU_TANH", call->attrs.gelu_form == NF_GELU_TANH);
    nfi_cuda_define(&kernel, "SAVE_PRE", pre != NULL);

    int resident = 0;
    NFI_TRY(nfi_cuda_resident(call, &kernel, grid, &resident));
    grid.blocks = nfi_min((int64_t)params.row_tiles * params.column_tiles, resident) * tile.cluster;
    return nfi_cuda_launch(call, &kernel, grid, &params);
}
