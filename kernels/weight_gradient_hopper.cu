// dweight = dy^T x in f32, and dbias = the column sums of dy, on Hopper.
//
// The result is small and its sums are long, so the tiles are as large as registers allow, which moves the least data,
// and each is cut along its sums into as many jobs as fill the card. The jobs of one cut run in step, so that L2 reads
// their operands once, and add their results to memory. The two blocks of a cluster share their loads of dy. Spare
// warps sum its columns while it is in shared memory.
//
// ELEMENT  f16 or bf16
#include "hopper_tma.cuh"
#include "operand.cuh"
#include "weight_gradient_params.h"

using Element = ELEMENT;
using Params = nfi_weight_gradient_params;

constexpr int ROWS = NFI_DWEIGHT_ROWS, COLUMNS = NFI_DWEIGHT_COLUMNS, CLUSTER = NFI_DWEIGHT_CLUSTER;
constexpr int STAGES = NFI_DWEIGHT_STAGES, CONSUMERS = 2, PARTS = ROWS / 64 / CONSUMERS, DY_SLABS = ROWS / SLAB;
constexpr int BIAS_WARPS = DY_SLABS / CLUSTER;

struct Shared {
    Tile<SLAB, ROWS> dy[STAGES];
    Tile<SLAB, COLUMNS> x[STAGES];
    Ring<STAGES> ring;
};

struct Job {
    int row, column, first_step, steps;
};

// Calls run(job) for each of the block's jobs.
template <class Run> DEVICE void for_each_job(const Params &p, Run run) {
    const int even_jobs = p.splits * p.tiles, tail = p.steps - p.splits * p.split_steps;
    int index = blockIdx.x / CLUSTER;
    int at = (index - even_jobs) * p.tail_steps;
    const int end = index < even_jobs ? 0 : min(at + p.tail_steps, p.tiles * tail);
    at = max(at, 0);
    while (index < even_jobs || at < end) {
        int tile, first, steps;
        if (index < even_jobs) {
            tile = index % p.tiles;
            first = index / p.tiles * p.split_steps;
            steps = min(p.split_steps, p.steps - first);
            index += gridDim.x / CLUSTER;
        } else {
            tile = at / tail;
            first = p.steps - tail + at % tail;
            steps = min(p.steps - first, end - at);
            at += steps;
        }
        run(Job{tile / p.across * ROWS, (tile % p.across * CLUSTER + (int)(blockIdx.x % CLUSTER)) * COLUMNS, first,
                steps});
    }
}

DEVICE void produce(const Params &p, Shared &shared) {
    Cursor<STAGES> at;
    for_each_job(p, [&](Job job) {
        for (int step = job.first_step; step < job.first_step + job.steps; step++, at.advance()) {
            Barrier &full = shared.ring.claim(at);
            if (!elected())
                continue;
            full.arrive_expecting(shared.dy[0].BYTES + shared.x[0].BYTES);
#pragma unroll
            for (int i = 0; i < DY_SLABS / CLUSTER; i++) {
                const int slab = i * CLUSTER + blockIdx.x % CLUSTER;
                broadcast_box<CLUSTER>(shared.dy[at.stage].slabs[slab], p.dy, {step * SLAB, job.row + slab * SLAB},
                                       full);
            }
#pragma unroll
            for (int slab = 0; slab < COLUMNS / SLAB; slab++)
                load_box(shared.x[at.stage].slabs[slab], p.x, MatrixPlace{step * SLAB, job.column + slab * SLAB}, full);
        }
    });
}

DEVICE void add_pair(f32 *target, f32 first, f32 second) {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201
    asm volatile("red.global.add.v2.f32 [%0], {%1, %2};" ::"l"(target), "f"(first), "f"(second) : "memory");
#else
    atomicAdd(target, first);
    atomicAdd(target + 1, second);
#endif
}

// A lane keeps to 8 columns, and takes every fourth row.
DEVICE void add_rows(const u8 (&slab)[SLAB][SLAB_ROW_BYTES], f32 (&sums)[8]) {
    const int lane = threadIdx.x % WARP;
#pragma unroll 2
    for (int row = lane / 8; row < SLAB; row += 4) {
        f32 values[8];
        load_values<Element>(slab[row], (lane % 8 ^ row % 8) * 8, values);
#pragma unroll
        for (int i = 0; i < 8; i++)
            sums[i] += values[i];
    }
}

// Every block of a row of tiles sees the same dy, so they share its slabs out.
DEVICE void sum_columns(const Params &p, Shared &shared, int warp) {
    Cursor<STAGES> at;
    for_each_job(p, [&](Job job) {
        const int slab = job.column / COLUMNS + warp * p.across * CLUSTER;
        const bool wanted = p.dbias && slab < DY_SLABS;
        f32 sums[8] = {};
        for (int step = 0; step < job.steps; step++, at.advance()) {
            shared.ring.await(at);
            if (wanted)
                add_rows(shared.dy[at.stage].slabs[slab], sums);
            __syncwarp();
            shared.ring.release_in_cluster<CLUSTER>(at.stage);
        }
        const int column = job.row + slab * SLAB + threadIdx.x % 8 * 8;
#pragma unroll
        for (int i = 0; i < 8; i++) {
            sums[i] += shuffle_xor(sums[i], 8);
            sums[i] += shuffle_xor(sums[i], 16);
        }
#pragma unroll
        for (int i = 0; i < 8; i += 2)
            if (wanted && threadIdx.x % WARP < 8 && column < p.rows)
                add_pair(p.dbias + column + i, sums[i], sums[i + 1]);
    });
}

template <bool ADD>
DEVICE void start_step(Shared &shared, Cursor<STAGES> at, int group, f32 (&sums)[PARTS][COLUMNS / 2]) {
    shared.ring.await(at);
    begin_products();
#pragma unroll
    for (int part = 0; part < PARTS; part++)
        multiply<Element, SLAB, ADD>(sums[part], by_columns(shared.dy[at.stage], group * PARTS + part),
                                     by_columns(shared.x[at.stage]));
    commit_products();
}

DEVICE void store_sums(const Params &p, int row, int column, const f32 (&sums)[COLUMNS / 2]) {
    row += first_row_in_warp();
    f32 *corner = p.dweight + (i64)row * p.columns + column + first_column();
#pragma unroll
    for (int i = 0; i < COLUMNS / 2; i += 2) {
        f32 *target = corner + (i64)8 * row_of_sum(i) * p.columns + column_of_sum(i);
        if (row + 8 * row_of_sum(i) >= p.rows || column + column_of_sum(i) >= p.columns)
            continue;
        if (p.overwrites)
            *reinterpret_cast<float2 *>(target) = {sums[i], sums[i + 1]};
        else
            add_pair(target, sums[i], sums[i + 1]);
    }
}

DEVICE void consume(const Params &p, Shared &shared, int warp) {
    const int group = warp / GROUP_WARPS;
    Cursor<STAGES> at;
    for_each_job(p, [&](Job job) {
        f32 sums[PARTS][COLUMNS / 2];
        start_step<OVERWRITE>(shared, at, group, sums);
        for (int step = 1; step < job.steps; step++) {
            const u32 previous = at.stage;
            at.advance();
            start_step<ACCUMULATE>(shared, at, group, sums);
            await_products<1>();
            shared.ring.release_in_cluster<CLUSTER>(previous);
        }
        await_products<0>(sums[0], sums[PARTS - 1]);
        shared.ring.release_in_cluster<CLUSTER>(at.stage);
        at.advance();
#pragma unroll
        for (int part = 0; part < PARTS; part++)
            store_sums(p, job.row + 64 * (group * PARTS + part) + 16 * (warp % GROUP_WARPS), job.column, sums[part]);
    });
}

#ifdef ENTRY_weight_gradient_hopper
extern "C" __global__ void __launch_bounds__((CONSUMERS + 1) * WARPGROUP, 1)
    weight_gradient_hopper(const __grid_constant__ Params p) {
    Shared &shared = *reinterpret_cast<Shared *>(dynamic_shared());
    if (threadIdx.x == 0) {
        prefetch_maps(p.dy, p.x);
        shared.ring.init((CONSUMERS * GROUP_WARPS + BIAS_WARPS) * CLUSTER);
        publish_barriers();
    }
    sync_cluster();
    follow_previous_kernel();

    const int warp = warp_index();
    if (warp < GROUP_WARPS) {
        shrink_registers<40>();
        if (warp == 0)
            produce(p, shared);
        else if (warp <= BIAS_WARPS)
            sum_columns(p, shared, warp - 1);
        sync_cluster(); // no block may leave while the other can still arrive at its barriers
    } else {
        grow_registers<232>();
        consume(p, shared, warp - GROUP_WARPS);
        sync_cluster();
    }
}
#endif
