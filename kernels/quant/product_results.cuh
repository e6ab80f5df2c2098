// A block's share of a quantised product, and the results in DTYPE, which go by runs of 2 or 4 neighbouring outputs.
#pragma once
#include "kernels/common/operand.cuh"
#include "kernels/quant/product_params.h"

// A tile of ROWS rows of x and LINES rows of the weight, and one of p.splits ranges of its STEPS.
template <int ROWS, int LINES, int STEPS> struct Share {
    int row, line, split;
    int first, steps;

    __device__ __forceinline__ explicit Share(const nfi_quant_product_params &p) {
        const u32 row_tiles = (p.rows + ROWS - 1) / ROWS, tile = blockIdx.x / p.splits;
        split = blockIdx.x % p.splits;
        row = tile % row_tiles * ROWS;
        line = tile / row_tiles * LINES;
        first = STEPS * split / p.splits;
        steps = STEPS * (split + 1) / p.splits - first;
    }
};

DEVICE int partial_pitch(const nfi_quant_product_params &p) {
    return (p.outputs + 3) / 4 * 4;
}

DEVICE f32 *partial_at(const nfi_quant_product_params &p, int split, int row, int output) {
    return p.partials + (i64)(split * p.rows + row) * partial_pitch(p) + output;
}

template <int RUN>
DEVICE void store_results(const nfi_quant_product_params &p, int row, int output, const f32 (&results)[RUN]) {
    const i64 offset = (i64)row * p.outputs + output;
    if (p.aligned) {
        store_values<DTYPE>(p.out, offset, results);
        return;
    }
#pragma unroll
    for (int i = 0; i < RUN; i++)
        if (output + i < p.outputs)
            store_value<DTYPE>(p.out, offset + i, results[i]);
}

// The tensor cores leave a lane with 2 of every 8 rows.
template <int COUNT, int RUN, class Store>
DEVICE void for_each_row(int rows, const f32 (&sums)[COUNT][RUN], Store store) {
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        if (i / 2 * 8 + i % 2 < rows)
            store(i / 2 * 8 + i % 2, sums[i]);
}

// A lane's sums for a tile that starts at `row`. The first split adds the bias, and if there is no other, its sums are
// the results. The choices are made outside the loops, since this code runs once and comes cold from memory.
template <int COUNT, int RUN>
DEVICE void store_sums(const nfi_quant_product_params &p, int split, int row, int output, f32 (&sums)[COUNT][RUN]) {
    if (output >= p.outputs)
        return;
    if (p.bias && split == 0) {
#pragma unroll
        for (int i = 0; i < COUNT * RUN; i++)
            sums[i / RUN][i % RUN] += load_value<DTYPE, f32>(p.bias, min(output + i % RUN, p.outputs - 1));
    }
    row += threadIdx.x % 4 * 2;
    using Run = const f32(&)[RUN];
    if (p.partials) {
        f32 *first = partial_at(p, split, row, output);
        for_each_row(p.rows - row, sums,
                     [&](int below, Run run) { store_values<f32>(first, below * partial_pitch(p), run); });
    } else if (p.aligned) {
        DTYPE *first = static_cast<DTYPE *>(p.out) + (i64)row * p.outputs + output;
        for_each_row(p.rows - row, sums,
                     [&](int below, Run run) { store_values<DTYPE>(first, below * p.outputs, run); });
    } else {
        for_each_row(p.rows - row, sums, [&](int below, Run run) { store_results(p, row + below, output, run); });
    }
}
