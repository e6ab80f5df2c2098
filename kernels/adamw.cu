// AdamW for all the parameters at once. A first, tiny launch raises the step counters and works out each slot's
// factors: no block of the update then reads a counter that another may have raised, or spends time on powers.
#include "adamw_params.h"
#include "fault.cuh"
#include "operand.cuh"

#ifdef ENTRY_adamw_advance
extern "C" __global__ void __launch_bounds__(NFI_ADAMW_THREADS) adamw_advance(const nfi_adamw_params params) {
    const i64 index = global_thread();
    if (index >= params.slot_count || fault_pending(params.fault))
        return;
    const nfi_adamw_slot &slot = params.slots[index];
    const f64 lr = params.groups[2 * slot.group], weight_decay = params.groups[2 * slot.group + 1];
    const f64 step = ++params.steps[slot.counter];
    params.factors[index] = {1 - lr * weight_decay, lr / (1 - pow(params.beta1, step)),
                             1 / sqrt(1 - pow(params.beta2, step))};
}
#endif

template <class Param> struct Update {
    using T = wide<Param>;
    nfi_adamw_slot slot;
    T mean_gain, beta2, square_gain, eps, shrink, step_size, root_gain;

    __device__ Update(const nfi_adamw_params &params, i64 index)
        : slot(params.slots[index]), mean_gain(1 - params.beta1), beta2(params.beta2), square_gain(1 - params.beta2),
          eps(params.eps), shrink(params.factors[index].shrink), step_size(params.factors[index].step_size),
          root_gain(params.factors[index].root_gain) {}

    template <int N> __device__ __forceinline__ void apply(i64 at) const {
        T param[N], grad[N], mean[N], square[N];
        load_values<Param>(slot.param, at, param);
        load_values<Param>(slot.grad, at, grad);
        load_values<T>(slot.moments[0], at, mean);
        load_values<T>(slot.moments[1], at, square);
#pragma unroll
        for (int i = 0; i < N; i++) {
            mean[i] += (grad[i] - mean[i]) * mean_gain;
            square[i] = square[i] * beta2 + square_gain * grad[i] * grad[i];
            param[i] = param[i] * shrink - step_size * mean[i] / (sqrt(square[i]) * root_gain + eps);
        }
        store_values<Param>(slot.param, at, param);
        store_values<T>(slot.moments[0], at, mean);
        store_values<T>(slot.moments[1], at, square);
    }

    __device__ __forceinline__ void apply_to_chunk(i64 chunk) const {
        constexpr int N = 16 / sizeof(T);
        const i64 first = (chunk - slot.first_chunk) * NFI_ADAMW_CHUNK;
        const int count = min(slot.count - first, (i64)NFI_ADAMW_CHUNK), whole = count - count % N;
#pragma unroll 1
        for (int i = threadIdx.x * N; i < whole; i += NFI_ADAMW_THREADS * N)
            apply<N>(first + i);
        if (whole + threadIdx.x < count)
            apply<1>(first + whole + threadIdx.x);
    }
};

#ifdef ENTRY_adamw_update
extern "C" __global__ void __launch_bounds__(NFI_ADAMW_THREADS, 2) adamw_update(const nfi_adamw_params params) {
    if (fault_pending(params.fault))
        return;
    const i64 chunk = blockIdx.x;
    i64 index = 0;
    for (i64 end = params.slot_count; end - index > 1;) {
        const i64 middle = (index + end) / 2;
        if (params.slots[middle].first_chunk <= chunk)
            index = middle;
        else
            end = middle;
    }
    switch (params.slots[index].dtype) {
    case NFI_ADAMW_F32:
        return Update<f32>(params, index).apply_to_chunk(chunk);
    case NFI_ADAMW_F64:
        return Update<f64>(params, index).apply_to_chunk(chunk);
    case NFI_ADAMW_F16:
        return Update<f16>(params, index).apply_to_chunk(chunk);
    case NFI_ADAMW_BF16:
        return Update<bf16>(params, index).apply_to_chunk(chunk);
    }
}
#endif
