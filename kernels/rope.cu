// Rotary position embedding of DTYPE, with positions of POSITION and frequencies of FREQUENCY. A thread turns VEC
// pairs.
//
// An f32 angle would be off by 0.01 at position 100,000. So a frequency is held as a 64-bit fraction of a turn: its
// product with a position wraps, which takes the whole turns off exactly, and needs no f64 for each element.
#include "axes.cuh"
#include "operand.cuh"
#include "rope_params.h"

using T = wide<DTYPE>;

DEVICE u64 phase_step(const nfi_rope_params &params, int pair) {
    constexpr f64 TURNS_PER_RADIAN = 0.15915494309189535, HALF_TURN = 9223372036854775808.0;
    const f64 frequency =
        is_present<FREQUENCY> ? load_value<FREQUENCY, f64>(params.frequencies, pair) : exp2(pair * params.log2_ratio);
    const f64 turns = frequency * (params.inverse ? -TURNS_PER_RADIAN : TURNS_PER_RADIAN);
    return 2 * (u64)(i64)((turns - rint(turns)) * HALF_TURN);
}

template <class F> DEVICE void turn(F &a, F &b, u64 phase) {
    F sine, cosine;
    if constexpr (is_same<F, f32>)
        sincospif((f32)(i32)(phase >> 32) * 0x1p-31f, &sine, &cosine);
    else
        sincospi((f64)(i64)phase * 0x1p-63, &sine, &cosine);
    const F turned = a * cosine - b * sine;
    b = a * sine + b * cosine;
    a = turned;
}

#ifdef ENTRY_rope
extern "C" __global__ void __launch_bounds__(NFI_ROPE_THREADS) rope(const nfi_rope_params params) {
    const bool active = global_thread() < params.nest.items;
    INDEX offsets[NFI_AXES_OPERANDS];
    locate<RANK>(params.nest, (INDEX)(active ? global_thread() : 0), offsets);
    const i64 pair = offsets[NFI_ROPE_PAIR];
    const bool turns = pair < params.pairs, apart = turns && !INTERLEAVED;
    const i64 columns[2] = {apart ? pair : 2 * pair, apart ? pair + params.pairs : 2 * pair + VEC};

    // These loads are in flight while the block works out the frequencies.
    const i64 position = load_value<POSITION, i64>(params.positions, offsets[NFI_ROPE_POSITION]);
    Vec<DTYPE, VEC> loaded[2];
#pragma unroll
    for (int v = 0; v < 2; v++)
        loaded[v] = fetch<DTYPE, VEC>(params.x, offsets[NFI_ROPE_X] + columns[v] * params.x_step);
    u64 *steps = reinterpret_cast<u64 *>(dynamic_shared());
    for (int i = threadIdx.x; i < params.pairs; i += NFI_ROPE_THREADS)
        steps[i] = phase_step(params, i);
    __syncthreads();
    if (!active)
        return;

    T values[2][VEC];
    unpack(loaded[0], values[0]);
    unpack(loaded[1], values[1]);
    if (turns) {
#pragma unroll
        for (int i = 0; i < VEC; i++) {
            const int first = INTERLEAVED ? 2 * i : i, second = INTERLEAVED ? first + 1 : first + VEC;
            turn(values[first / VEC][first % VEC], values[second / VEC][second % VEC], (u64)position * steps[pair + i]);
        }
    }
#pragma unroll
    for (int v = 0; v < 2; v++)
        store_values<DTYPE>(params.out, offsets[NFI_ROPE_OUT] + columns[v] * params.out_step, values[v]);
}
#endif
