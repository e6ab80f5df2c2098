// Runs of elements, moved between memory in its dtype and registers in the type of the arithmetic.
#pragma once
#include "types.cuh"

// The dtype of an optional operand that a specialisation lacks. It loads as zeros, and stores nothing.
struct absent {
    u8 bits;
};
template <class T> constexpr bool is_present = !is_same<T, absent>;

template <class T, int N> DEVICE Vec<T, N> fetch(const void *data, i64 offset) {
    if constexpr (is_present<T>)
        return load_vec<N>(static_cast<const T *>(data) + offset);
    else
        return {};
}

template <class C, int N> DEVICE void unpack(const Vec<absent, N> &, C (&values)[N]) {
#pragma unroll
    for (int i = 0; i < N; i++)
        values[i] = 0;
}

template <class T, class C, int N> DEVICE void load_values(const void *data, i64 offset, C (&values)[N]) {
    unpack(fetch<T, N>(data, offset), values);
}

template <class T, class C, int N> DEVICE void store_values(void *data, i64 offset, const C (&values)[N]) {
    if constexpr (is_present<T>)
        store_vec<N>(static_cast<T *>(data) + offset, pack<T>(values));
}

template <class T, class C> DEVICE C load_value(const void *data, i64 offset) {
    C values[1];
    load_values<T>(data, offset, values);
    return values[0];
}

template <class T, class C> DEVICE void store_value(void *data, i64 offset, C value) {
    const C values[1] = {value};
    store_values<T>(data, offset, values);
}

DEVICE i64 global_thread() {
    return (i64)blockIdx.x * blockDim.x + threadIdx.x;
}
