// How Hopper attention's backward kernels cut the queries into steps, and lay out a step's data between them.
#pragma once
#include "attention_hopper.cuh"

using Params = nfi_hopper_attention_backward;

constexpr int STEP_QUERIES = NFI_STEP_ELEMENTS / HEAD_SIZE;
constexpr int CONSUMERS = 2, CONSUMER_WARPS = CONSUMERS * GROUP_WARPS;

struct Statistics {
    alignas(16) f32 lse[STEP_QUERIES], delta[STEP_QUERIES];
};

// Where a query's statistics go, so that the four of a thread's sums[8j] to sums[8j + 7] are one 16-byte load.
DEVICE int statistic_place(int query) {
    return query / 16 * 16 + query % 8 / 2 * 4 + query % 16 / 8 * 2 + query % 2;
}

// A step's dq is two blocks of 64 x 64, one for each consumer: side by side for a head size of 128, and one above the
// other for 64.
constexpr int DQ_SUMS = 32;
DEVICE int dq_row_slab(int consumer) {
    return HEAD_SIZE == 64 ? consumer : 0;
}

DEVICE int dq_column_slab(int consumer) {
    return HEAD_SIZE == 64 ? 0 : consumer;
}

// A warp's part of it, in an order that makes every access contiguous.
struct WarpDq {
    float4 quads[DQ_SUMS / 4][WARP];
};

DEVICE WarpDq &dq_of(const Params &params, i64 flat_step, int warp) {
    return reinterpret_cast<WarpDq *>(params.dq_sums)[flat_step * CONSUMER_WARPS + warp];
}
