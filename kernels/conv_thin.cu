// y of a convolution over few channels; see conv_thin.cuh. A block takes one tile, and a warp 32 of its positions in
// one group of y's channels. The weight is read through L1, from a copy in the order of the lanes' operands.
//
// GROUPS, OCTETS  y has this many groups of this many times 8 channels
// VEC             the channels that are stored together: 1, or 16 bytes of them
#include "conv_thin.cuh"

constexpr int STEPS = (DEPTH + 3) / 4, STEP_CELLS = GROUPS * OCTETS * WARP;
constexpr int POSITION_WARPS = (POSITIONS + NFI_THIN_WARP_POSITIONS - 1) / NFI_THIN_WARP_POSITIONS;
constexpr int THREADS = POSITION_WARPS * GROUPS * WARP, ROW_BLOCKS = NFI_THIN_WARP_POSITIONS / 16;

// A lane holds two columns of each octet. The channels are dealt out so that those of RUN octets are neighbours.
constexpr int RUN = (VEC + 1) / 2;
DEVICE int channel_of(int octet, int column) {
    return octet / RUN * RUN * 8 + column / 2 * RUN * 2 + octet % RUN * 2 + column % 2;
}

#ifdef ENTRY_pack_thin_weight
extern "C" __global__ void __launch_bounds__(NFI_THIN_PACK_THREADS) pack_thin_weight(const Params p) {
    follow_previous_kernel();
    const u32 number = (u32)global_thread(), lane = number % WARP, cell = number / STEP_CELLS * 4 + lane % 4;
    const int out = channel_of(number % STEP_CELLS / WARP, lane / 4);
    Arriving<NFI_THIN_PLANAR> arriving;
    arriving.fetch(static_cast<const Element *>(p.weight.data) + offset_in_weight(p.weight, out, cell),
                   p.weight.channel_stride, out < p.weight.count ? channels_from(cell) : 0);
    if (number < STEPS * STEP_CELLS)
        static_cast<Cell *>(p.scratch)[number] = arriving.cell();
}
#endif

#ifdef ENTRY_conv_thin
using X = PatchOfX<THREADS>;
using Sums = f32[ROW_BLOCKS][OCTETS][4];

struct Shared {
    X x;
    int places[STEPS * 4];
};

DEVICE void fill(const Params &p, Shared &shared, Corner at) {
    constexpr int BATCHES = (X::ROUNDS + 15) / 16, BATCH = (X::ROUNDS + BATCHES - 1) / BATCHES;
    for (int cell = threadIdx.x; cell < STEPS * 4; cell += THREADS)
        shared.places[cell] = place_in_window<X>(cell < DEPTH ? cell : 0);
    follow_previous_kernel();
#pragma unroll 1
    for (int round = 0; round < X::ROUNDS; round += BATCH) {
        Arriving<X_ORDER> arriving[BATCH];
        X::fetch(arriving, round, p.x, at, CHANNELS);
        shared.x.put(arriving, round);
    }
    __syncthreads();
}

// Past the window's last cell the weight is zeros, but x must be too, or an infinity would turn into a NaN.
template <bool LAST>
DEVICE void take_step(const Shared &shared, int step, const int (&starts)[2 * ROW_BLOCKS],
                      const Cell (&weights)[OCTETS], Sums &sums) {
    const int cell = 4 * step + threadIdx.x % 4;
    const Cell *x = shared.x.cells + shared.places[cell];
    const bool exists = !LAST || cell < DEPTH;
#pragma unroll
    for (int m = 0; m < ROW_BLOCKS; m++) {
        const Cell upper = exists ? x[starts[2 * m]] : Cell{}, lower = exists ? x[starts[2 * m + 1]] : Cell{};
        const u32 a[4] = {upper.items[0], lower.items[0], upper.items[1], lower.items[1]};
#pragma unroll
        for (int octet = 0; octet < OCTETS; octet++)
            multiply_cells(sums[m][octet], a, weights[octet]);
    }
}

DEVICE void load_weights(Cell (&weights)[OCTETS], const Cell *packed, int step) {
#pragma unroll
    for (int octet = 0; octet < OCTETS; octet++)
        weights[octet] = packed[step * STEP_CELLS + octet * WARP];
}

// The weights of AHEAD steps are on their way at any time, since a small launch finds few of them in L1.
DEVICE void take_steps(const Shared &shared, const int (&starts)[2 * ROW_BLOCKS], const Cell *packed, Sums &sums) {
    constexpr int AHEAD = OCTETS > 4 ? 2 : 6;
    Cell weights[AHEAD][OCTETS];
#pragma unroll
    for (int i = 0; i < AHEAD && i < STEPS; i++)
        load_weights(weights[i], packed, i);
    constexpr int LOOPED = STEPS < 2 * AHEAD ? 0 : (STEPS / AHEAD - 1) * AHEAD;
#pragma unroll 1
    for (int first = 0; first < LOOPED; first += AHEAD) {
#pragma unroll
        for (int i = 0; i < AHEAD; i++) {
            take_step<false>(shared, first + i, starts, weights[i], sums);
            load_weights(weights[i], packed, first + i + AHEAD);
        }
    }
#pragma unroll
    for (int step = LOOPED; step < STEPS - 1; step++) {
        take_step<false>(shared, step, starts, weights[step % AHEAD], sums);
        if (step + AHEAD < STEPS)
            load_weights(weights[step % AHEAD], packed, step + AHEAD);
    }
    take_step<true>(shared, STEPS - 1, starts, weights[(STEPS - 1) % AHEAD], sums);
}

DEVICE void start_at_bias(const Params &p, int first_octet, Sums &sums) {
#pragma unroll
    for (int i = 0; i < 2 * OCTETS; i++) {
        const int channel = channel_of(first_octet + i / 2, threadIdx.x % 4 * 2 + i % 2);
        const f32 bias = p.bias && channel < p.y.channels ? load_value<Element, f32>(p.bias, channel) : 0;
#pragma unroll
        for (int m = 0; m < ROW_BLOCKS; m++)
            sums[m][i / 2][i % 2] = sums[m][i / 2][2 + i % 2] = bias;
    }
}

// `half` picks the upper or the lower of the lane's two rows.
DEVICE void store_position(const Images &y, Corner at, u32 position, int first_octet, const f32 (&sums)[OCTETS][4],
                           int half) {
    const int row = at.row + position / TILE_COLUMNS, column = at.column + position % TILE_COLUMNS;
    if (position >= POSITIONS || row >= y.rows || column >= y.columns)
        return;
    Element *pixel =
        static_cast<Element *>(y.data) + at.image * y.stride + (row * y.row_stride + column * y.column_stride);
#pragma unroll
    for (int first = 0; first < 2 * OCTETS; first += VEC) {
        const int channel = channel_of(first_octet + first / 2, threadIdx.x % 4 * 2 + first % 2);
        f32 values[VEC];
#pragma unroll
        for (int i = first; i < first + VEC; i++)
            values[i - first] = sums[i / 2][2 * half + i % 2];
        if (channel < y.channels)
            store_values<Element>(pixel, VEC > 1 ? channel : channel * y.channel_stride, values);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS, 512 / THREADS) conv_thin(const Params p) {
    Shared &shared = *reinterpret_cast<Shared *>(dynamic_shared());
    const Corner at = corner_in_y(p, blockIdx.x);
    fill(p, shared, corner_in_x(p, at));

    const u32 warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const u32 first_octet = GROUPS == 1 ? 0 : warp / POSITION_WARPS * OCTETS;
    const u32 first_position = warp % POSITION_WARPS * NFI_THIN_WARP_POSITIONS + lane / 4;
    int starts[2 * ROW_BLOCKS];
#pragma unroll
    for (int i = 0; i < 2 * ROW_BLOCKS; i++)
        starts[i] = window_start<X>(min(first_position + 8 * i, (u32)POSITIONS - 1));
    Sums sums;
    start_at_bias(p, first_octet, sums);
    take_steps(shared, starts, static_cast<const Cell *>(p.scratch) + first_octet * WARP + lane, sums);
#pragma unroll
    for (int i = 0; i < 2 * ROW_BLOCKS; i++)
        store_position(p.y, at, first_position + 8 * i, first_octet, sums[i / 2], i % 2);
}
#endif
