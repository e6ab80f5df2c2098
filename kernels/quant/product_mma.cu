// x [rows, WIDTH] in DTYPE times a weight of VALUE, with a SCALE and, if ZERO_POINTS, a zero point for each GROUP
// columns, on the tensor cores. A block takes TILE_ROWS rows of x, 32 rows of the weight for each warp of its THREADS,
// and one of p.splits ranges of the columns, which come DEPTH at a time through a ring of STAGES.
//
// The weight is the first factor, so a few rows of x waste nothing. A sum may take its terms in any order, so of every
// 32 columns a lane takes 8 neighbours from both factors, as they are stored. Only whole numbers, or fp8's own values,
// reach the tensor cores: the sums over each SPAN columns, which lie in one group, are scaled in f32.
//
// product_sum.cu adds up the splits of a tile, in a fixed order.
#include "kernels/common/mma.cuh"
#include "kernels/common/overlap.cuh"
#include "kernels/quant/product_results.cuh"
#include "kernels/quant/product_scaling.cuh"

constexpr bool INT4 = is_same<VALUE, nibbles>;
constexpr int WARPS = THREADS / WARP, LINES = NFI_QUANT_WARP_LINES, X_TILES = TILE_ROWS / 8;
constexpr int ROW_BYTES = WIDTH / values_per_byte<VALUE>, STEP_BYTES = DEPTH / values_per_byte<VALUE>;
constexpr int LINE_PITCH = STEP_BYTES + (INT4 ? NFI_QUANT_INT4_PADDING : NFI_QUANT_8BIT_PADDING);
constexpr int X_PITCH = 2 * DEPTH + NFI_QUANT_X_PADDING, X_START = WARPS * LINES * LINE_PITCH;
constexpr int STAGE_BYTES = X_START + TILE_ROWS * X_PITCH;
static_assert(STAGES >= 2, "a step multiplies from one stage while it fills another");

// Quad q of a warp has its lines 4q to 4q + 3, which makes its results neighbours. Line 4q + i is row 8i + q of the
// warp's part of a stage. The sums are by pair of lines, and then by 8 rows of x.
using Sums = f32[2][X_TILES][4];

DEVICE int lane() {
    return threadIdx.x % WARP;
}

using Work = Share<TILE_ROWS, WARPS * LINES, (WIDTH + DEPTH - 1) / DEPTH>;

DEVICE int first_line_of_warp(const Work &work) {
    return work.line + threadIdx.x / WARP * LINES;
}

DEVICE u32 stage_address(int stage) {
    return shared_address(dynamic_shared()) + stage * STAGE_BYTES;
}

DEVICE void copy_lines(const nfi_quant_product_params &p, const Work &work, int step, int stage) {
    constexpr int ACROSS = STEP_BYTES / 16, DOWN = WARP / ACROSS;
    const int line = first_line_of_warp(work) + lane() / ACROSS * 4;
    const int byte = (work.first + step) * STEP_BYTES + lane() % ACROSS * 16;
    const u8 *source = static_cast<const u8 *>(p.values) + (i64)line * ROW_BYTES + byte;
    const u32 target =
        stage_address(stage) + (threadIdx.x / WARP * LINES + lane() / ACROSS) * LINE_PITCH + lane() % ACROSS * 16;
#pragma unroll
    for (int row = 0; row < LINES; row += DOWN) {
        const int below = row % 8 * 4 + row / 8;
        copy_async(target + row * LINE_PITCH, source + (i64)below * ROW_BYTES,
                   line + below < p.outputs && (WIDTH % DEPTH == 0 || byte < ROW_BYTES));
    }
}

DEVICE void copy_rows(const nfi_quant_product_params &p, const Work &work, int step, int stage) {
    constexpr int ACROSS = DEPTH / 8, DOWN = THREADS / ACROSS;
    const int row = threadIdx.x / ACROSS, column = (work.first + step) * DEPTH + threadIdx.x % ACROSS * 8;
    const DTYPE *source = static_cast<const DTYPE *>(p.x) + (i64)(work.row + row) * WIDTH + column;
    const u32 target = stage_address(stage) + X_START + row * X_PITCH + threadIdx.x % ACROSS * 16;
#pragma unroll
    for (int below = 0; below < TILE_ROWS; below += DOWN)
        if (TILE_ROWS % DOWN == 0 || row + below < TILE_ROWS)
            copy_async(target + below * X_PITCH, source + (i64)below * WIDTH,
                       work.row + row + below < p.rows && (WIDTH % DEPTH == 0 || column < WIDTH));
}

// The lane's 8 of the 32 columns from `column` on, as 4 pairs for each of its lines.
DEVICE void unpack_lines(int stage, int column, const Factors<4> &factors, u32 (&pairs)[4][4]) {
    const int start = stage * STAGE_BYTES + threadIdx.x / WARP * LINES * LINE_PITCH + column / values_per_byte<VALUE>;
    u32 words[2][4];
    if constexpr (INT4)
        load_matrices<false>(words[0], stage_address(0) + start + lane() * LINE_PITCH);
#pragma unroll
    for (int line = 0; line < 4; line++) {
        if constexpr (!INT4) {
            const u8 *own = dynamic_shared() + start + (8 * line + lane() / 4) * LINE_PITCH + lane() % 4 * 8;
            const uint2 both = *reinterpret_cast<const uint2 *>(own);
            words[0][line] = both.x, words[1][line] = both.y;
        }
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const u32 pair = near_pair<DTYPE, VALUE>(words[INT4 ? 0 : i / 2][line], INT4 ? i : i % 2);
            pairs[line][i] = INT4 || ZERO_POINTS ? add_pairs<DTYPE>(pair, factors.shifts[line]) : pair;
        }
    }
}

DEVICE void multiply_span(int stage, int first_column, const Factors<4> &factors, Sums &sums) {
    const u8 *x = dynamic_shared() + stage * STAGE_BYTES + X_START + lane() / 4 * X_PITCH + lane() % 4 * 16;
#pragma unroll
    for (int column = first_column; column < first_column + SPAN; column += 32) {
        u32 w[4][4];
        unpack_lines(stage, column, factors, w);
#pragma unroll
        for (int tile = 0; tile < X_TILES; tile++) {
            const Vec<u32, 4> b = load_vec<4>(reinterpret_cast<const u32 *>(x + 8 * tile * X_PITCH + 2 * column));
#pragma unroll
            for (int turn = 0; turn < 4; turn++) {
                const int line = turn % 2 * 2, i = turn / 2 * 2;
                mma_16x8x16<DTYPE>(sums[line / 2][tile],
                                   {w[line][i], w[line + 1][i], w[line][i + 1], w[line + 1][i + 1]}, b.items[i],
                                   b.items[i + 1]);
            }
        }
    }
}

DEVICE void add_scaled(const Sums &sums, const Factors<4> &factors, Sums &totals) {
#pragma unroll
    for (int i = 0; i < 8 * X_TILES; i++) {
        const int line = i / 2 % 4, tile = i / 8;
        f32 &total = totals[line / 2][tile][i % 4];
        total = fmaf(sums[line / 2][tile][i % 4], factors.scales[line], total);
    }
}

DEVICE void store_totals(const nfi_quant_product_params &p, const Work &work, int output, const Sums &totals) {
    f32 results[2 * X_TILES][4];
#pragma unroll
    for (int i = 0; i < 8 * X_TILES; i++) {
        const int row = i / 4, line = i % 4;
        results[row][line] = totals[line / 2][row / 2][line % 2 * 2 + row % 2];
    }
    store_sums(p, work.split, work.row, output, results);
}

#ifdef ENTRY_quant_product
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) quant_product(const nfi_quant_product_params p) {
    let_next_kernel_start();
    if (!p.settled)
        await_previous_kernel();
    const Work work(p);
    const int output = first_line_of_warp(work) + lane() / 4 * 4;
    Scaling<4, near_excess<DTYPE, VALUE>> scaling(p, output, work.first * DEPTH);
    for (int step = 0; step < STAGES - 1 && step < work.steps; step++)
        copy_lines(p, work, step, step);
    await_previous_kernel();
    for (int step = 0; step < STAGES - 1; step++) {
        if (step < work.steps)
            copy_rows(p, work, step, step);
        commit_copies();
    }

    scaling.take();
    Sums totals = {}, whole_row = {};
    int stage = 0, idle = STAGES - 1;
#pragma unroll 1
    for (int step = 0; step < work.steps; step++, idle = stage, stage = stage == STAGES - 1 ? 0 : stage + 1) {
        await_copies<STAGES - 2>();
        if (step + STAGES - 1 < work.steps) {
            copy_lines(p, work, step + STAGES - 1, idle);
            copy_rows(p, work, step + STAGES - 1, idle);
        }
        commit_copies();
#pragma unroll
        for (int i = 0; i < DEPTH / SPAN; i++) {
            const Factors<4> own = scaling.of_span(step * (DEPTH / SPAN) + i);
            Sums sums = {};
            multiply_span(stage, i * SPAN, own, GROUPS > 1 ? sums : whole_row);
            if (GROUPS > 1)
                add_scaled(sums, own, totals);
        }
    }
    if (GROUPS == 1)
        add_scaled(whole_row, scaling.held, totals);
    store_totals(p, work, output, totals);
}
#endif
