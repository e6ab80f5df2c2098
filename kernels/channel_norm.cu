// The passes of batch norm and group norm over images of X, whose y, residual and dy are of Y. With the channels last,
// a thread keeps to VEC channels and TEAM threads cover a span of them. If PLANAR, a block keeps to one channel, and
// vectors lie along the inner axis. Either way a thread's coefficients stay in registers.
#include "channel_norm.cuh"
#include "columns.cuh"

constexpr int THREADS = NFI_CHANNEL_THREADS, WIDTH = PLANAR ? 1 : VEC, UNROLL = 4;

// The vectors that fall to one thread. The passes that sum run backwards: they start on what the kernel before left in
// the L2 cache, and leave there what the next pass starts on.
template <bool BACKWARDS> struct Walk {
    i64 column, part; // a column is one channel of one set
    i64 origin, at, last, jump, wrap, place, places, hop;
    bool active;

    __device__ __forceinline__ explicit Walk(const Params &params) {
        const u32 span = blockIdx.x % params.spans, band = blockIdx.x / params.spans, set = band / params.parts;
        const i64 channel = ((i64)span * TEAM + threadIdx.x % TEAM) * WIDTH, inner = PLANAR ? params.inner : 1;
        const i64 row_stride = params.channels * inner;
        part = band % params.parts;
        active = channel < params.channels;
        column = set * params.channels + (active ? channel : 0);
        places = PLANAR ? inner / VEC : 1;
        const i64 first = part * (THREADS / TEAM) + threadIdx.x / TEAM, step = (i64)params.parts * (THREADS / TEAM);
        place = first % places;
        hop = step % places;
        at = first / places * row_stride + place * VEC;
        jump = step / places * row_stride + hop * VEC;
        wrap = row_stride - places * VEC;
        last = active ? (params.rows - 1) * row_stride + (places - 1) * VEC : -1;
        origin = set * params.rows * row_stride + channel * inner;
    }

    __device__ __forceinline__ bool more() const {
        return at <= last;
    }

    __device__ __forceinline__ i64 offset() const {
        return origin + (BACKWARDS ? last - at : at);
    }

    // The next offsets, or -1 past the end.
    __device__ __forceinline__ void take(i64 (&offsets)[UNROLL]) {
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            offsets[u] = more() ? offset() : -1;
            at += jump;
            if (PLANAR && (place += hop) >= places) {
                place -= places;
                at += wrap;
            }
        }
    }
};

template <class D> struct Batch {
    Vec<D, VEC> vectors[UNROLL];

    __device__ __forceinline__ Batch(const void *data, const i64 (&offsets)[UNROLL]) {
#pragma unroll
        for (int u = 0; u < UNROLL; u++)
            vectors[u] = offsets[u] >= 0 ? fetch<D, VEC>(data, offsets[u]) : Vec<D, VEC>{};
    }
};

// One row of stats or slopes, for the elements of a vector.
struct Coefficients {
    T values[WIDTH];

    __device__ __forceinline__ Coefficients(const Params &params, void *table, int row, i64 column) {
#pragma unroll
        for (int i = 0; i < WIDTH; i++)
            values[i] = table_row(params, table, row)[column + i];
    }

    __device__ __forceinline__ T operator[](int i) const {
        return values[i % WIDTH];
    }
};

// Backward repeats it, bit for bit, to learn what the ReLU let through.
struct Affine {
    Coefficients mean, scale, shift;

    __device__ __forceinline__ Affine(const Params &params, i64 column)
        : mean(params, params.stats, NFI_CHANNEL_MEAN, column), scale(params, params.stats, NFI_CHANNEL_SCALE, column),
          shift(params, params.stats, NFI_CHANNEL_SHIFT, column) {}

    __device__ __forceinline__ T operator()(T x, int i) const {
        return fma(x - mean[i], scale[i], shift[i]);
    }
};

template <class Partial, class Op>
DEVICE void leave_partials(const Params &params, const Walk<true> &walk, Partial (&partials)[WIDTH], Op op) {
    __shared__ Partial slots[THREADS * WIDTH];
    fold_columns<THREADS, TEAM>(partials, op, slots);
    if (threadIdx.x >= TEAM || !walk.active)
        return;
#pragma unroll
    for (int i = 0; i < WIDTH; i++)
        static_cast<Partial *>(params.partials)[(walk.column + i) * params.parts + walk.part] = partials[i];
}

#ifdef ENTRY_channel_moments
// A thread sums about the first value that it sees, which is near enough to the mean of its own few values.
extern "C" __global__ void __launch_bounds__(THREADS, 2) channel_moments(const Params params) {
    Walk<true> walk(params);
    follow_previous_kernel();
    T pivot[VEC] = {}, sums[WIDTH] = {}, squares[WIDTH] = {}, count = 0;
    if (walk.more())
        load_values<X>(params.x, walk.offset(), pivot);
    while (walk.more()) {
        i64 offsets[UNROLL];
        walk.take(offsets);
        const Batch<X> xs(params.x, offsets);
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            T x[VEC];
            unpack(xs.vectors[u], x);
            count += offsets[u] >= 0 ? VEC / WIDTH : 0;
#pragma unroll
            for (int i = 0; i < VEC; i++) {
                const T gap = offsets[u] >= 0 ? x[i] - pivot[i % WIDTH] : 0;
                sums[i % WIDTH] += gap;
                squares[i % WIDTH] += gap * gap;
            }
        }
    }
    Moments moments[WIDTH];
#pragma unroll
    for (int i = 0; i < WIDTH; i++) {
        const T gap = count > 0 ? sums[i] / count : 0;
        moments[i] = {count, pivot[i] + gap, squares[i] - gap * sums[i]};
    }
    leave_partials(params, walk, moments, MergeMoments{});
}
#endif

#ifdef ENTRY_channel_normalise
extern "C" __global__ void __launch_bounds__(THREADS, 2) channel_normalise(const Params params) {
    Walk<false> walk(params);
    follow_previous_kernel();
    const Affine affine(params, walk.column);
    while (walk.more()) {
        i64 offsets[UNROLL];
        walk.take(offsets);
        const Batch<X> xs(params.x, offsets);
        const Batch<RESIDUAL> residuals(params.other, offsets);
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            T y[VEC], residual[VEC];
            unpack(xs.vectors[u], y);
            unpack(residuals.vectors[u], residual);
#pragma unroll
            for (int i = 0; i < VEC; i++) {
                y[i] = is_present<RESIDUAL> ? affine(y[i], i) + residual[i] : affine(y[i], i);
                y[i] = RELU && y[i] < 0 ? 0 : y[i];
            }
            if (offsets[u] >= 0)
                store_values<Y>(params.result, offsets[u], y);
        }
    }
}
#endif

#ifdef ENTRY_channel_gradient_sums
// With a GATE, it also stores what passed, so that the next pass need not read both dy and y.
extern "C" __global__ void __launch_bounds__(THREADS, 2) channel_gradient_sums(const Params params) {
    Walk<true> walk(params);
    follow_previous_kernel();
    const Affine affine(params, walk.column);
    GradientSums sums[WIDTH] = {};
    while (walk.more()) {
        i64 offsets[UNROLL];
        walk.take(offsets);
        const Batch<X> xs(params.x, offsets);
        const Batch<Y> dys(params.other, offsets);
        const Batch<GATE> gates(params.gate, offsets);
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            T x[VEC], dy[VEC], gate[VEC];
            unpack(xs.vectors[u], x);
            unpack(dys.vectors[u], dy);
            unpack(gates.vectors[u], gate);
#pragma unroll
            for (int i = 0; i < VEC; i++) {
                dy[i] = RELU && (is_present<GATE> ? gate[i] : affine(x[i], i)) <= 0 ? 0 : dy[i];
                sums[i % WIDTH].plain += dy[i];
                sums[i % WIDTH].centered += dy[i] * (x[i] - affine.mean[i]);
            }
            if (offsets[u] >= 0)
                store_values<GATE>(params.passed, offsets[u], dy);
        }
    }
    leave_partials(params, walk, sums, Add{});
}
#endif

#ifdef ENTRY_channel_differentiate
extern "C" __global__ void __launch_bounds__(THREADS, 2) channel_differentiate(const Params params) {
    Walk<false> walk(params);
    follow_previous_kernel();
    const Affine affine(params, walk.column);
    const Coefficients constant(params, params.slopes, 0, walk.column), slope(params, params.slopes, 1, walk.column);
    while (walk.more()) {
        i64 offsets[UNROLL];
        walk.take(offsets);
        const Batch<X> xs(params.x, offsets);
        const Batch<Y> dys(params.other, offsets);
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            T x[VEC], dx[VEC];
            unpack(xs.vectors[u], x);
            unpack(dys.vectors[u], dx);
#pragma unroll
            for (int i = 0; i < VEC; i++) {
                const T dy = RELU && affine(x[i], i) <= 0 ? 0 : dx[i];
                dx[i] = dy * affine.scale[i] + (params.eval ? 0 : (x[i] - affine.mean[i]) * slope[i] + constant[i]);
            }
            if (offsets[u] >= 0)
                store_values<X>(params.result, offsets[u], dx);
        }
    }
}
#endif
