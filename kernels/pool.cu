// The MAXIMUM or the average over windows that are ADAPTIVE, or else fixed by SIZE, STRIDE, PADDING and DILATION, each
// with _H and _W, so that their loops unroll. WINNER is the dtype of a maximum's winners. A maximum may be that of x's
// RELU, and x may be NORMALISED before. Backward gathers from the windows over each element, and so needs no atomics.
#include "channel_affine.cuh"
#include "window.cuh"

template <int AXIS> struct Axis {
    static constexpr INDEX SIZE = AXIS ? SIZE_W : SIZE_H, STRIDE = AXIS ? STRIDE_W : STRIDE_H;
    static constexpr INDEX PADDING = AXIS ? PADDING_W : PADDING_H, DILATION = AXIS ? DILATION_W : DILATION_H;
    static constexpr INDEX EXTENT = (SIZE - 1) * DILATION + 1;
    static constexpr INDEX RUN = NFI_POOL_RUN(STRIDE);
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

    // The windows that may hold the elements of a run count down from this one, and may be out of range.
    __device__ INDEX last_holder(INDEX run) const {
        if (ADAPTIVE)
            return ((run + 1) * windows - 1) / length;
        return RUN == STRIDE ? run + (RUN - 1 + PADDING) / STRIDE : (INDEX)((Count)(run + PADDING) / (Count)STRIDE);
    }

    __device__ INDEX holders(INDEX run) const {
        if (ADAPTIVE)
            return last_holder(run) - run * windows / length + 1;
        return RUN == STRIDE ? last_holder(0) + (EXTENT - 1 - PADDING + STRIDE) / STRIDE
                             : (EXTENT + STRIDE - 1) / STRIDE;
    }

    // Which tap of one of those windows the element is, or -1.
    __device__ INDEX tap_of(INDEX at, INDEX window) const {
        if (ADAPTIVE)
            return 0;
        const Count distance = at - origin(window);
        return distance < EXTENT && distance % DILATION == 0 ? (INDEX)(distance / DILATION) : -1;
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

// Calls visit(r, s) for a rectangle of taps, or of windows.
template <class Visit> DEVICE void for_each_place(INDEX rows, INDEX columns, Visit visit) {
    constexpr int DOWN = Axis<0>::UNROLL, ACROSS = Axis<1>::UNROLL;
#pragma unroll DOWN
    for (INDEX r = 0; r < rows; r++) {
#pragma unroll ACROSS
        for (INDEX s = 0; s < columns; s++)
            visit(r, s);
    }
}

// A pixel that is out of range is replaced by the first: with no branch around them, all the loads of a window are in
// flight at once.
struct Pixel {
    bool inside;
    INDEX offset;

    __device__ Pixel(const Params &params, const i64 (&size)[2], Site site, INDEX row, INDEX column)
        : inside(is_inside(row, size[0]) && is_inside(column, size[1])),
          offset(offset_in(params, size, {site.plane, inside ? row : 0, inside ? column : 0, site.lane})) {}
};

#ifdef ENTRY_pool_forward
template <class Transform> DEVICE void pool_window(const Params &params, Site site, Transform transform) {
    const Axis<0> down(params);
    const Axis<1> across(params);
    T result[VEC], chosen[VEC] = {};
    Code winners[VEC];
#pragma unroll
    for (int i = 0; i < VEC; i++) {
        result[i] = MAXIMUM ? -infinity<T>() : 0;
        winners[i] = -1;
    }
    bool is_first = true;
    for_each_place(down.taps(site.row), across.taps(site.column), [&](INDEX r, INDEX s) {
        const INDEX row = down.origin(site.row) + r * DILATION_H, column = across.origin(site.column) + s * DILATION_W;
        const Pixel pixel(params, params.x_size, site, row, column);
        T x[VEC];
        load_values<DTYPE>(params.x, pixel.offset, x);
#pragma unroll
        for (int i = 0; i < VEC; i++) {
            const T value = transform(x[i], i);
            const bool wins = pixel.inside & (is_first | (value > result[i]) | (value != value));
            winners[i] = wins ? code_of(params, row, column, r, s) : winners[i];
            chosen[i] = wins ? x[i] : chosen[i];
            result[i] = MAXIMUM ? (wins ? value : result[i]) : result[i] + (pixel.inside ? value : 0);
        }
        is_first &= !pixel.inside;
    });
#pragma unroll
    for (int i = 0; i < VEC; i++) {
        if (!MAXIMUM)
            result[i] /= divisor_of(params, site.row, site.column);
        if (RELU && result[i] <= 0) {
            result[i] = 0;
            winners[i] = -1;
        }
    }
    store_values<DTYPE>(params.y, global_thread() * VEC, result);
    store_values<WINNER>(params.winners, global_thread() * VEC, winners);
    if (NORMALISED && is_present<WINNER>)
        store_values<DTYPE>(params.norm.chosen, global_thread() * VEC, chosen);
}

extern "C" __global__ void __launch_bounds__(NFI_WINDOW_THREADS, 3) pool_forward(const Params params) {
    const Site site = site_in(params, params.y_size);
    follow_previous_kernel();
    if (global_thread() >= params.items)
        return;
    if constexpr (NORMALISED)
        pool_window(params, site, Affine<T, VEC>(params.norm.stats, params.lanes, site.lane));
    else
        pool_window(params, site, [](T x, int) { return x; });
}
#endif

#ifdef ENTRY_pool_backward
constexpr int ROWS = Axis<0>::RUN, COLUMNS = Axis<1>::RUN, PIXELS = ROWS * COLUMNS;

// `site` counts in runs.
DEVICE void gather(const Params &params, Site site, T (&dx)[PIXELS][VEC]) {
    const Axis<0> down(params);
    const Axis<1> across(params);
    for_each_place(down.holders(site.row), across.holders(site.column), [&](INDEX above, INDEX before) {
        const INDEX p = down.last_holder(site.row) - above, q = across.last_holder(site.column) - before;
        const Pixel window(params, params.y_size, site, p, q);
        T dy[VEC];
        Code winners[VEC];
        load_values<DTYPE>(params.y, window.offset, dy);
        load_values<WINNER>(params.winners, window.offset, winners);
#pragma unroll
        for (int i = 0; i < VEC; i++)
            dy[i] = !window.inside ? 0 : MAXIMUM ? dy[i] : dy[i] / divisor_of(params, p, q);
#pragma unroll
        for (int k = 0; k < PIXELS; k++) {
            const INDEX row = site.row * ROWS + k / COLUMNS, column = site.column * COLUMNS + k % COLUMNS;
            const INDEX r = down.tap_of(row, p), s = across.tap_of(column, q);
#pragma unroll
            for (int i = 0; i < VEC; i++)
                if (r >= 0 && s >= 0 && (!MAXIMUM || winners[i] == code_of(params, row, column, r, s)))
                    dx[k][i] += dy[i];
        }
    });
}

extern "C" __global__ void __launch_bounds__(NFI_WINDOW_THREADS, 2) pool_backward(const Params params) {
    const i64 runs[2] = {(params.x_size[0] + ROWS - 1) / ROWS, (params.x_size[1] + COLUMNS - 1) / COLUMNS};
    const Site site = site_in(params, runs);
    const auto pixel_of = [&](int k) {
        return Pixel(params, params.x_size, site, site.row * ROWS + k / COLUMNS, site.column * COLUMNS + k % COLUMNS);
    };
    follow_previous_kernel();
    if (global_thread() >= params.items)
        return;
    Vec<DTYPE, VEC> xs[PIXELS];
#pragma unroll
    for (int k = 0; k < PIXELS && NORMALISED; k++)
        xs[k] = fetch<DTYPE, VEC>(params.norm.x, pixel_of(k).offset);
    T dx[PIXELS][VEC] = {};
    gather(params, site, dx);
    if constexpr (NORMALISED) {
        const nfi_pooled_norm &norm = params.norm;
        const InputGradient<T, VEC> gradient(norm.stats, norm.slopes, params.lanes, site.lane, norm.eval);
#pragma unroll
        for (int k = 0; k < PIXELS; k++) {
            T x[VEC];
            unpack(xs[k], x);
#pragma unroll
            for (int i = 0; i < VEC; i++)
                dx[k][i] = gradient(dx[k][i], x[i], i);
        }
    }
#pragma unroll
    for (int k = 0; k < PIXELS; k++)
        if (pixel_of(k).inside)
            store_values<DTYPE>(params.x, pixel_of(k).offset, dx[k]);
}
#endif
