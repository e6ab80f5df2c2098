// y = gelu(x weight^T + bias) on Hopper.
//
// Blocks are persistent, and one producer warp feeds a ring of operands by TMA. The two consumer warpgroups take whole
// tiles in turn, so one works out GELU and stores its tile while the other has the tensor cores. The blocks of a
// cluster take tiles one above the other, and each loads a share of the weights for all of them.
//
// ELEMENT                  f16 or bf16
// TILE_ROWS, TILE_COLUMNS  multiples of 64
// STAGES, CLUSTER          the sizes of the ring and of a cluster
// GELU_TANH, SAVE_PRE      0 or 1
#include "hopper_tma.cuh"
#include "linear_gelu_hopper_params.h"
#include "scalar_math.cuh"

using Element = ELEMENT;
using Params = nfi_hopper_linear_gelu;

constexpr int CONSUMERS = 2, CONSUMER_WARPS = CONSUMERS * GROUP_WARPS;
constexpr int PARTS = TILE_ROWS / 64, PART_SUMS = TILE_COLUMNS / 2;
constexpr int SLABS = TILE_COLUMNS / SLAB;

struct Shared {
    Tile<TILE_ROWS, SLAB> x[STAGES];
    Tile<TILE_COLUMNS, SLAB> weight[STAGES];
    Outbox<NFI_LINEAR_OUTBOX_SLOTS> outboxes[CONSUMER_WARPS];
    Ring<STAGES> ring;
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the launcher has allowed too little");

// Tiles go down a band of rows and then across, so that the tiles in progress form a square that L2 holds. Every other
// band runs backward, and so begins with the weights that the last one left there.
DEVICE MatrixPlace place_of_tile(const Params &p, u32 tile) {
    const u32 band = tile / (p.band * p.column_tiles), first = band * p.band;
    const u32 height = min(p.band, p.row_tiles - first), place = tile - first * p.column_tiles;
    const u32 row = first + place % height, column = band % 2 ? p.column_tiles - 1 - place / height : place / height;
    return {(int)((row * CLUSTER + blockIdx.x % CLUSTER) * TILE_ROWS), (int)(column * TILE_COLUMNS)};
}

DEVICE void produce(const Params &p, Shared &shared) {
    const int share = blockIdx.x % CLUSTER * (TILE_COLUMNS / CLUSTER);
    Cursor<STAGES> at;
    for (u32 tile = blockIdx.x / CLUSTER; tile < p.row_tiles * p.column_tiles; tile += gridDim.x / CLUSTER) {
        const MatrixPlace place = place_of_tile(p, tile);
        for (int step = 0; step < p.k_steps; step++, at.advance()) {
            Barrier &full = shared.ring.claim(at);
            if (elected()) {
                full.arrive_expecting(shared.x[0].BYTES + shared.weight[0].BYTES);
                load_box(&shared.x[at.stage], p.x, MatrixPlace{place.row, step * SLAB}, full);
                broadcast_box<CLUSTER>(shared.weight[at.stage].slabs[0][share], p.weight,
                                       {place.column + share, step * SLAB}, full);
            }
        }
    }
}

// A lane holds one pair from each slab of the tile's bias. They are loaded before the products, which hide the wait.
DEVICE void load_bias(const Params &p, int column, u32 (&bias)[SLABS]) {
#pragma unroll
    for (int slab = 0; slab < SLABS; slab++) {
        const int pair = (column + SLAB * slab) / 2 + threadIdx.x % WARP;
        bias[slab] = p.bias && 2 * pair < p.columns ? static_cast<const u32 *>(p.bias)[pair] : 0;
    }
}

DEVICE void add_bias(f32 *slab_sums, u32 lane_pair) {
#pragma unroll
    for (int i = 0; i < 32; i += 4) {
        const float2 bias = unpack2<Element>(__shfl_sync(ALL_LANES, lane_pair, i + threadIdx.x % 4));
        slab_sums[i] += bias.x, slab_sums[i + 1] += bias.y;
        slab_sums[i + 2] += bias.x, slab_sums[i + 3] += bias.y;
    }
}

// Every block of the cluster writes to this stage, so each of them is told.
DEVICE void release_stage(Shared &shared, u32 stage) {
    if constexpr (CLUSTER == 1)
        shared.ring.empty[stage].arrive_as_warp();
    else if (threadIdx.x % WARP < CLUSTER)
        shared.ring.empty[stage].arrive_in(threadIdx.x % WARP);
}

template <bool ADD> DEVICE void start_step(Shared &shared, Cursor<STAGES> at, f32 (&sums)[PARTS][PART_SUMS]) {
    shared.ring.await(at);
    begin_products();
#pragma unroll
    for (int part = 0; part < PARTS; part++)
        multiply<Element, SLAB, ADD>(sums[part], by_rows(shared.x[at.stage], 64 * part),
                                     by_rows(shared.weight[at.stage]));
    commit_products();
}

DEVICE void store_tile(const Params &p, Outbox<NFI_LINEAR_OUTBOX_SLOTS> &outbox, int &serial, MatrixPlace corner,
                       f32 (&sums)[PARTS][PART_SUMS], const u32 (&bias)[SLABS]) {
    const auto gelu = gelu_for<Element, GELU_TANH>;
#pragma unroll
    for (int part = 0; part < PARTS; part++) {
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++) {
            const MatrixPlace at = {corner.row + 64 * part, corner.column + SLAB * slab};
            f32 *pre = sums[part] + 32 * slab;
            add_bias(pre, bias[slab]);
            if constexpr (SAVE_PRE)
                outbox.store(serial++, p.pre, at, [&](int i) { return pack2<Element>(pre[2 * i], pre[2 * i + 1]); });
            outbox.store(serial++, p.y, at,
                         [&](int i) { return pack2<Element>(gelu(pre[2 * i]), gelu(pre[2 * i + 1])); });
        }
    }
}

DEVICE void consume(const Params &p, Shared &shared, int warp) {
    const Turns<CONSUMERS> turns(warp / GROUP_WARPS);
    Cursor<STAGES> at;
    int owner = 0, serial = 0;
    for (u32 tile = blockIdx.x / CLUSTER; tile < p.row_tiles * p.column_tiles;
         tile += gridDim.x / CLUSTER, owner ^= 1) {
        if (owner != turns.group) {
            at.skip(p.k_steps);
            continue;
        }
        MatrixPlace place = place_of_tile(p, tile);
        f32 sums[PARTS][PART_SUMS];
        u32 bias[SLABS];
        load_bias(p, place.column, bias);

        turns.take();
        start_step<OVERWRITE>(shared, at, sums);
        for (int step = 1; step < p.k_steps; step++) {
            const u32 previous = at.stage;
            at.advance();
            start_step<ACCUMULATE>(shared, at, sums);
            await_products<1>();
            release_stage(shared, previous);
        }
        turns.pass();
        await_products<0>(sums[0], sums[PARTS - 1]);
        release_stage(shared, at.stage);
        at.advance();

        place.row += 16 * (warp % GROUP_WARPS);
        store_tile(p, shared.outboxes[warp], serial, place, sums, bias);
        serial %= NFI_LINEAR_OUTBOX_SLOTS;
    }
    turns.finish(owner);
    await_stores<0>();
}

DEVICE void sync_blocks() {
    if constexpr (CLUSTER > 1)
        sync_cluster();
    else
        __syncthreads();
}

#ifdef ENTRY_linear_gelu_hopper
extern "C" __global__ void __launch_bounds__((CONSUMERS + 1) * WARPGROUP, 1)
    linear_gelu_hopper(const __grid_constant__ Params p) {
    Shared &shared = *reinterpret_cast<Shared *>(dynamic_shared());
    if (threadIdx.x == 0) {
        prefetch_maps(p.x, p.weight, p.y);
        shared.ring.init(GROUP_WARPS * CLUSTER);
        publish_barriers();
    }
    sync_blocks();
    follow_previous_kernel();

    const int warp = warp_index();
    if (warp < GROUP_WARPS) {
        shrink_registers<24>();
        if (warp == 0)
            produce(p, shared);
        if constexpr (CLUSTER > 1)
            sync_cluster(); // no block may leave while another can still arrive at its barriers
    } else {
        grow_registers<240>();
        consume(p, shared, warp - GROUP_WARPS);
        if constexpr (CLUSTER > 1)
            sync_cluster();
    }
}
#endif
