// product_mma.cu for Hopper. Each of a block's CONSUMERS is a warpgroup that takes 64 rows of the weight, unpacks them
// into registers, and gives them to wgmma as the first factor. The last warp fills a ring of STAGES by TMA.
//
// wgmma reads x from shared memory, so the terms must come in their own order, which gives a lane 2 of every 8 columns.
// All four lanes of a quad therefore read the same bytes of the weight, and each picks its own. That takes three
// instructions for a pair, and up to 32 rows it is issuing those that bounds the kernel.
#include "kernels/common/mma.cuh"
#include "kernels/quant/product_hopper_params.h"
#include "kernels/quant/product_results.cuh"
#include "kernels/quant/product_scaling.cuh"
#include "kernels/sm90/tma.cuh"

constexpr int PER_BYTE = values_per_byte<VALUE>, DEPTH = NFI_QUANT_STEP_BYTES * PER_BYTE;
constexpr int LINES = CONSUMERS * NFI_QUANT_GROUP_LINES, CONSUMER_WARPS = CONSUMERS * GROUP_WARPS;
constexpr int EXPONENT = picked_exponent<DTYPE, VALUE>;

// Several consumers need the registers of a whole warpgroup of producers, and hide each other's waits. A single one
// has registers enough to unpack a run of int4 while the one before it is multiplied.
constexpr int THREADS = CONSUMERS * WARPGROUP + (CONSUMERS > 1 ? WARPGROUP : WARP);
constexpr int PRODUCER_REGISTERS = 24, CONSUMER_REGISTERS = 112;
constexpr bool PIPELINED = CONSUMERS == 1 && PER_BYTE == 2;
constexpr int RUN = SPAN < 64 ? SPAN : 64; // the columns that are unpacked at a time
static_assert(CONSUMERS == 1 || CONSUMERS == 4, "the registers are shared out for these");

using Work = Share<TILE_ROWS, LINES, (WIDTH + DEPTH - 1) / DEPTH>;
using Sums = f32[TILE_ROWS / 2];

struct Shared {
    Tile<LINES, SLAB> values[STAGES];
    Tile<TILE_ROWS, DEPTH> x[STAGES];
    Ring<STAGES> ring;
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the launcher has allowed too little");

// The first stage of a settled weight is on its way while the kernel before this one still runs. With more, the first
// stage of x would queue behind them.
DEVICE void produce(const nfi_quant_hopper_params &params, Shared &shared, const Work &work) {
    Cursor<STAGES> at;
    for (int step = work.first; step < work.first + work.steps; step++, at.advance()) {
        Barrier &full = shared.ring.claim(at);
        full.arrive_expecting(sizeof shared.values[0] + sizeof shared.x[0]);
        load_box(&shared.values[at.stage], params.values, MatrixPlace{work.line, step * NFI_QUANT_STEP_BYTES}, full);
        if (step == work.first)
            await_previous_kernel();
#pragma unroll
        for (int slab = 0; slab < DEPTH / SLAB; slab++)
            load_box(shared.x[at.stage].slabs[slab], params.x, MatrixPlace{work.row, step * DEPTH + slab * SLAB}, full);
    }
}

// A quad's two rows of the first factor are neighbouring lines, which makes its results neighbours.
DEVICE int own_line() {
    return threadIdx.x / 4 * 2;
}

// RUN columns of the quad's lines.
struct Packed {
    static constexpr int CHUNKS = RUN / PER_BYTE / 16;
    Vec<u32, 4> words[CHUNKS][2];

    // `start` is where the swizzle puts the first line's first chunk.
    __device__ __forceinline__ void load(u32 start, int column) {
#pragma unroll
        for (int i = 0; i < 2 * CHUNKS; i++) {
            const int line = i % 2, chunk = column / PER_BYTE / 16 + i / 2;
            const uint4 own = load_shared_chunk((start ^ (chunk ^ line) * 16) + line * SLAB_ROW_BYTES);
            words[i / 2][line] = {{own.x, own.y, own.z, own.w}};
        }
    }

    __device__ __forceinline__ void unpack(const Factors<2> &factors, u32 (&pairs)[RUN / 4]) const {
#pragma unroll
        for (int i = 0; i < RUN / 4; i++) {
            const int word = i / 2 * 2 / PER_BYTE; // a pair comes from every 8 columns
            pairs[i] = picked_pair<DTYPE, VALUE>(words[word / 4][i % 2].items + word % 4, threadIdx.x % 4,
                                                 factors.shifts[i % 2]);
        }
    }
};

DEVICE void add_scaled(const Sums &sums, const Factors<2> &factors, Sums &totals) {
#pragma unroll
    for (int i = 0; i < TILE_ROWS / 2; i++)
        totals[i] = fmaf(sums[i], factors.scales[accumulator_row(i)], totals[i]);
}

using LineScaling = Scaling<2, unsigned_excess<VALUE>, EXPONENT>;

// Without groups, the sums go on from step to step.
DEVICE void multiply_step(Shared &shared, Cursor<STAGES> at, int step, LineScaling &scaling, Sums &sums, Sums &totals) {
    const auto x = by_rows(shared.x[at.stage]);
    Factors<2> factors = {}, before = {};
    const u32 start = opaque(shared_address(&shared.values[at.stage].slabs[0][own_line()][own_line() % 8 * 16]));
    Packed packed;
    shared.ring.await(at);
    packed.load(start, 0);
#pragma unroll
    for (int column = 0; column < DEPTH; column += RUN) {
        const bool starts_span = column % SPAN == 0;
        if (starts_span) {
            before = factors;
            factors = scaling.of_span(step * (DEPTH / SPAN) + column / SPAN);
        }
        u32 pairs[RUN / 4];
        if (!PIPELINED && column > 0)
            packed.load(start, column);
        packed.unpack(factors, pairs);
        if (PIPELINED && column + RUN < DEPTH)
            packed.load(start, column + RUN);
        if (GROUPS > 1 && starts_span && column > 0) {
            if (PIPELINED)
                pin(pairs);
            await_products<0>(sums);
            add_scaled(sums, before, totals);
            pin(totals);
        }
        begin_products(pairs);
#pragma unroll
        for (int i = 0; i < RUN / 16; i++) {
            if (GROUPS > 1 && starts_span && i == 0)
                wgmma<DTYPE, OVERWRITE, false>(sums, pairs, x.descriptor(column / 16));
            else
                wgmma<DTYPE, ACCUMULATE, false>(sums, pairs + 4 * i, x.descriptor(column / 16 + i));
        }
        commit_products();
        await_products<PIPELINED ? 1 : 0>();
    }
    await_products<0>(sums);
    shared.ring.release(at);
    if (GROUPS > 1)
        add_scaled(sums, factors, totals);
}

DEVICE void consume(const nfi_quant_product_params &p, Shared &shared, const Work &work) {
    const int output = work.line + own_line();
    LineScaling scaling(p, output, work.first * DEPTH);
    await_previous_kernel();
    scaling.take();
    Sums totals = {}, sums = {};
    pin(sums);
    Cursor<STAGES> at;
#pragma unroll 1
    for (int step = 0; step < work.steps; step++, at.advance())
        multiply_step(shared, at, step, scaling, sums, totals);
    if (GROUPS == 1)
        add_scaled(sums, scaling.held, totals);

    f32 results[TILE_ROWS / 4][2];
#pragma unroll
    for (int i = 0; i < TILE_ROWS / 2; i++)
        results[i / 4 * 2 + i % 2][accumulator_row(i)] = totals[i] * (1 << -EXPONENT);
    store_sums(p, work.split, work.row, output, results);
}

#ifdef ENTRY_quant_product_hopper
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    quant_product_hopper(const __grid_constant__ nfi_quant_hopper_params params) {
    Shared &shared = *reinterpret_cast<Shared *>(dynamic_shared());
    let_next_kernel_start();
    if (threadIdx.x == 0) {
        prefetch_maps(params.values, params.x);
        shared.ring.init(CONSUMER_WARPS);
        publish_barriers();
    }
    __syncthreads();
    if (!params.product.settled)
        await_previous_kernel();
    const Work work(params.product);
    const int warp = warp_index();
    if (warp >= CONSUMER_WARPS) {
        if constexpr (CONSUMERS > 1)
            shrink_registers<PRODUCER_REGISTERS>();
        if (warp == CONSUMER_WARPS && elected())
            produce(params, shared, work);
    } else {
        if constexpr (CONSUMERS > 1)
            grow_registers<CONSUMER_REGISTERS>();
        consume(params.product, shared, work);
    }
}
#endif
