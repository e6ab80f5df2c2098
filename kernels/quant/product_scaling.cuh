// The scales and zero points of a quantised product, where each quad of lanes has LINES neighbouring rows of the
// weight. A span is SPAN columns within one group. The quad fetches four spans at a time, one in each lane.
#pragma once
#include "kernels/common/warp.cuh"
#include "kernels/quant/pairs.cuh"
#include "kernels/quant/product_params.h"

constexpr int GROUPS = (WIDTH + GROUP - 1) / GROUP;

// A shift is the pair that takes off the zero point and what unpacking adds.
template <int LINES> struct Factors {
    f32 scales[LINES];
    u32 shifts[LINES];
};

// Unpacking gives (value + EXCESS) * 2^EXPONENT.
template <int LINES, int EXCESS, int EXPONENT = 0> struct Scaling {
    const nfi_quant_product_params &p;
    int line, first_column;
    SCALE coming_scales[LINES];
    int coming_zero_points[LINES];
    Factors<LINES> held;

    __device__ __forceinline__ Scaling(const nfi_quant_product_params &p, int line, int first_column)
        : p(p), line(line), first_column(first_column) {
        fetch(0);
    }

    __device__ __forceinline__ void fetch(u32 first_span) {
        const int group = min((first_column + (first_span + threadIdx.x % 4) * SPAN) / GROUP, GROUPS - 1u);
#pragma unroll
        for (int i = 0; i < LINES; i++) {
            const i64 index = (i64)min(line + i, p.outputs - 1) * GROUPS + group;
            coming_scales[i] = static_cast<const SCALE *>(p.scales)[index];
            coming_zero_points[i] = ZERO_POINTS ? static_cast<const i8 *>(p.zero_points)[index] : 0;
        }
    }

    // Called before the first span.
    __device__ __forceinline__ void take() {
#pragma unroll
        for (int i = 0; i < LINES; i++) {
            const f32 shift = -(f32)(EXCESS + coming_zero_points[i]) / (1 << -EXPONENT);
            held.scales[i] = widen(coming_scales[i]);
            held.shifts[i] = pack2<DTYPE>(shift, shift);
        }
    }

    // Called for each span in turn.
    __device__ __forceinline__ Factors<LINES> of_span(u32 span) {
        if (GROUPS > 1 && span % 4 == 0) {
            take();
            fetch(span + 4);
        }
        Factors<LINES> own = held;
#pragma unroll
        for (int i = 0; i < LINES && GROUPS > 1; i++) {
            own.scales[i] = __shfl_sync(ALL_LANES, held.scales[i], span % 4, 4);
            own.shifts[i] = ZERO_POINTS ? __shfl_sync(ALL_LANES, held.shifts[i], span % 4, 4) : held.shifts[i];
        }
        return own;
    }
};
