// The MAXIMUM or the average over windows that are ADAPTIVE, or else fixed by SIZE, STRIDE, PADDING and DILATION, each
// with _H and _W, so that their loops unroll. WINNER is the dtype of a maximum's winners. Backward gathers from the
// windows over each element, and so needs no atomics.
#include "window.cuh"

template <int AXIS> struct Axis {
    static constexpr INDEX SIZE = AXIS ? SIZE_W : SIZE_H, STRIDE = AXIS ? STRIDE_W : STRIDE_H;
    static constexpr INDEX PADDING = AXIS ? PADDING_W : PADDING_H, DILATION = AXIS ? DILATION_W : DILATION_H;
    static constexpr INDEX EXTENT = (SIZE - 1) * DILATION + 1;
    static constexpr int UNROLL = ADAPTIVE || SIZE > 4 ? 1 : 4;
    INDEX length, windows;

    __device__ explicit Axis(const Params &params)
        : length((INDEX)params.x_size[AXIS]), windows((INDEX)params.y_size[AXIS]) {}

    __device__ INDEX origin(INDEX window) const {
        return ADAPTIVE ? window * length / windows : window * STRIDE - PADDING;
    }

    __device__ INDEX taps(INDEX window) const {
        return ADAPTIVE ? ((window + 1) * length + windows - 1) / windows - origin(window) : SIZE;
    }

    // What an average divides by.
    __device__ INDEX counted(INDEX window, bool exclude_padding) const {
        const INDEX margin = exclude_padding ? 0 : PADDING, start = origin(window), end = start + taps(window);
        return (end < length + margin ? end : length + margin) - (start > -margin ? start : -margin);
    }

    // The windows that may hold an element count down from this one, and may be out of range.
    __device__ INDEX last_holder(INDEX at) const {
        return ADAPTIVE ? ((at + 1) * windows - 1) / length : (INDEX)((Count)(at + PADDING) / (Count)STRIDE);
    }

    __device__ INDEX holders(INDEX at) const {
        return ADAPTIVE ? last_holder(at) - at * windows / length + 1 : (EXTENT + STRIDE - 1) / STRIDE;
    }

    // Which tap of one of those windows the element is, or -1.
    __device__ INDEX tap_of(INDEX at, INDEX window) const {
        if (ADAPTIVE)
            return 0;
        const Count distance = at - origin(window);
        return is_inside(window, windows) && distance < EXTENT && distance % DILATION == 0
                   ? (INDEX)(distance / DILATION)
                   : -1;
    }
};

using Code = choose<is_same<WINNER, u8>, i32, INDEX>;

DEVICE Code code_of(const Params &params, INDEX row, INDEX column, INDEX r, INDEX s) {
    return is_same<WINNER, u8> ? r * SIZE_W + s : row * (INDEX)params.x_size[1] + column;
}

DEVICE T divisor_of(const Params &params, INDEX p, INDEX q) {
    if (params.divisor)
        return (T)params.divisor;
    return (T)Axis<0>(params).counted(p, params.exclude_padding) *
           (T)Axis<1>(params).counted(q, params.exclude_padding);
}

// In both kernels a tap that is out of range loads from the first pixel instead: with no branch around them, all the
// loads of a window are in flight at once.
#ifdef ENTRY_pool_forward
extern "C" __global__ void __launch_bounds__(NFI_WINDOW_THREADS) pool_forward(const Params params) {
    follow_previous_kernel();
    if (global_thread() >= params.items)
        return;
    const Site site = site_in(params, params.y_size);
    const Axis<0> down(params);
    const Axis<1> across(params);
    const INDEX rows = down.taps(site.row), columns = across.taps(site.column);
    T result[VEC];
    Code winners[VEC];
#pragma unroll
    for (int i = 0; i < VEC; i++) {
        result[i] = MAXIMUM ? -infinity<T>() : 0;
        winners[i] = -1;
    }
    bool is_first = true;
#pragma unroll Axis < 0> ::UNROLL
    for (INDEX r = 0; r < rows; r++) {
#pragma unroll Axis < 1> ::UNROLL
        for (INDEX s = 0; s < columns; s++) {
            const INDEX row = down.origin(site.row) + r * DILATION_H,
                        column = across.origin(site.column) + s * DILATION_W;
            const bool inside = is_inside(row, down.length) && is_inside(column, across.length);
            T x[VEC];
            load_values<DTYPE>(
                params.x,
                offset_in(params, params.x_size, {site.plane, inside ? row : 0, inside ? column : 0, site.lane}), x);
#pragma unroll
            for (int i = 0; i < VEC; i++) {
                const bool wins = inside & (is_first | (x[i] > result[i]) | (x[i] != x[i]));
                winners[i] = wins ? code_of(params, row, column, r, s) : winners[i];
                result[i] = MAXIMUM ? (wins ? x[i] : result[i]) : result[i] + (inside ? x[i] : 0);
            }
            is_first &= !inside;
        }
    }
#pragma unroll
    for (int i = 0; i < VEC && !MAXIMUM; i++)
        result[i] /= divisor_of(params, site.row, site.column);
    store_values<DTYPE>(params.y, global_thread() * VEC, result);
    store_values<WINNER>(params.winners, global_thread() * VEC, winners);
}
#endif

#ifdef ENTRY_pool_backward
extern "C" __global__ void __launch_bounds__(NFI_WINDOW_THREADS) pool_backward(const Params params) {
    follow_previous_kernel();
    if (global_thread() >= params.items)
        return;
    const Site site = site_in(params, params.x_size);
    const Axis<0> down(params);
    const Axis<1> across(params);
    const INDEX rows = down.holders(site.row), columns = across.holders(site.column);
    T dx[VEC] = {};
#pragma unroll Axis < 0> ::UNROLL
    for (INDEX above = 0; above < rows; above++) {
#pragma unroll Axis < 1> ::UNROLL
        for (INDEX before = 0; before < columns; before++) {
            const INDEX p = down.last_holder(site.row) - above, q = across.last_holder(site.column) - before;
            const INDEX r = down.tap_of(site.row, p), s = across.tap_of(site.column, q);
            const bool holds = r >= 0 && s >= 0;
            const INDEX at = offset_in(params, params.y_size, {site.plane, holds ? p : 0, holds ? q : 0, site.lane});
            T dy[VEC];
            Code winners[VEC];
            load_values<DTYPE>(params.y, at, dy);
            load_values<WINNER>(params.winners, at, winners);
            const Code own = holds ? code_of(params, site.row, site.column, r, s) : -2;
#pragma unroll
            for (int i = 0; i < VEC; i++) {
                if (MAXIMUM)
                    dx[i] += winners[i] == own ? dy[i] : 0;
                else
                    dx[i] += holds ? dy[i] / divisor_of(params, p, q) : 0;
            }
        }
    }
    store_values<DTYPE>(params.x, global_thread() * VEC, dx);
}
#endif
