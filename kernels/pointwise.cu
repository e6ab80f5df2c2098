// Every op of src/core/pointwise.def: FORMULA, computed in COMPUTE, from inputs of IN_A, IN_B and IN_C to OUT.
// A thread takes UNROLL items of VEC elements from a nest of RANK axes, and ACCESS_x says how to read an input's item.
#include "axes.cuh"
#include "fault.cuh"
#include "operand.cuh"
#include "pointwise_params.h"
#include "scalar_math.cuh"

using T = COMPUTE;
using Offset = choose<is_same<INDEX, u32>, i32, i64>; // signed, since a flip reads backwards

template <class In> constexpr bool is_coarse = is_half<In> || !is_present<In>;

// The functions here hide those of scalar_math.cuh, so that a formula on halves gets the cheap forms.
namespace formula {
using Result = choose<is_half<OUT> && is_coarse<IN_A> && is_coarse<IN_B> && is_coarse<IN_C>, OUT, T>;

template <class X> DEVICE X gelu_erf(X x) {
    return gelu_for<choose<is_same<X, f32>, Result, X>, false>(x);
}
template <class X> DEVICE X gelu_tanh(X x) {
    return gelu_for<choose<is_same<X, f32>, Result, X>, true>(x);
}
template <class X> DEVICE X gelu_erf_slope(X x) {
    return gelu_slope_for<choose<is_same<X, f32>, Result, X>, false>(x);
}
template <class X> DEVICE X gelu_tanh_slope(X x) {
    return gelu_slope_for<choose<is_same<X, f32>, Result, X>, true>(x);
}

template <class X> DEVICE bool is_nan(X x) {
    return x != x;
}

#define NFI_FORMULA template <class T> DEVICE
#include "base/formulas.h"

DEVICE T apply(T a, T b, T c, T p, T q) {
    return FORMULA;
}
} // namespace formula

// One input's item. It stays as it was loaded until it is needed, so that no load waits for an earlier one.
template <class In, int ACCESS, int N> struct Input {
    static constexpr int PIECES = ACCESS == NFI_ACCESS_GATHER ? N : 1;
    static constexpr int PIECE = ACCESS == NFI_ACCESS_VECTOR ? N : 1;
    Vec<In, PIECE> pieces[PIECES];

    __device__ void load(const void *data, INDEX offset, INDEX step) {
#pragma unroll
        for (int i = 0; i < PIECES; i++)
            pieces[i] = fetch<In, PIECE>(data, (Offset)(offset + i * step));
    }

    __device__ T operator[](int i) const {
        T values[PIECE];
        unpack(pieces[i % PIECES], values);
        return values[i % PIECE];
    }
};

template <int N> struct Item {
    Input<IN_A, ACCESS_A, N> a;
    Input<IN_B, ACCESS_B, N> b;
    Input<IN_C, ACCESS_C, N> c;
    INDEX out;

    __device__ void load(const nfi_pointwise_params &params, const INDEX (&offsets)[NFI_AXES_OPERANDS]) {
        out = offsets[0];
        a.load(params.data[1], offsets[1], params.steps[1]);
        b.load(params.data[2], offsets[2], params.steps[2]);
        c.load(params.data[3], offsets[3], params.steps[3]);
    }

    __device__ void store(const nfi_pointwise_params &params, bool zeros) const {
        const T p = convert<T>(params.p), q = convert<T>(params.q);
        T results[N];
#pragma unroll
        for (int i = 0; i < N; i++)
            results[i] = formula::apply(a[i], b[i], c[i], p, q);
        const Vec<OUT, N> packed = pack<OUT>(results);
        store_global<N>(static_cast<OUT *>(params.data[0]) + out, zeros ? Vec<OUT, N>{} : packed);
    }
};

DEVICE void finish_tail(const nfi_pointwise_params &params, bool zeros) {
    INDEX offsets[NFI_AXES_OPERANDS];
#pragma unroll
    for (int i = 0; i < NFI_AXES_OPERANDS; i++)
        offsets[i] = (params.nest.items * VEC + threadIdx.x) * params.steps[i];
    Item<1> item;
    item.load(params, offsets);
    item.store(params, zeros);
}

#ifdef ENTRY_pointwise
extern "C" __global__ void __launch_bounds__(THREADS) pointwise(const nfi_pointwise_params params) {
    const bool faulted = fault_pending(params.fault);
    if (faulted && !params.zero_on_fault)
        return;
    const INDEX first = (INDEX)blockIdx.x * (THREADS * UNROLL) + threadIdx.x, count = params.nest.items;
    Item<VEC> items[UNROLL];
#pragma unroll
    for (int u = 0; u < UNROLL; u++) {
        if (first + u * THREADS < count) {
            INDEX offsets[NFI_AXES_OPERANDS];
            locate<RANK>(params.nest, first + u * THREADS, offsets);
            items[u].load(params, offsets);
        }
    }
#pragma unroll
    for (int u = 0; u < UNROLL; u++)
        if (first + u * THREADS < count)
            items[u].store(params, faulted);
    if (RANK == 1 && VEC > 1 && blockIdx.x == 0 && threadIdx.x < params.tail)
        finish_tail(params, faulted);
}
#endif
