// decode/matvec.cuh for a weight of VALUE, with a SCALE and, if ZERO_POINTS, a zero point for each GROUP columns.
// RAGGED says that the outputs are no whole number of a team's turns.
//
// At the speed of memory there is no time to multiply int4 one value at a time, so with MMA even one row goes through
// the tensor cores. Each quad of lanes has a run of columns within one group. Its runs of two lines are two rows of
// the first factor, and its run of x is a column of the second, so the sums that are wanted lie on the diagonal. The
// scale and the zero point are applied to those, in f32.
//
// The factors are in f16 whatever DTYPE is, since that takes the fewest instructions. A power of two brings each run of
// x to the top of f16's range, where an element is off by at most 2^-35 of the run's sum of magnitudes.
#include "kernels/common/mma.cuh"
#include "kernels/decode/matvec.cuh"
#include "kernels/quant/pairs.cuh"

constexpr int PER_WORD = 4 * values_per_byte<VALUE>, WORDS = VEC / PER_WORD; // of a chunk
constexpr int ROW_BYTES = WIDTH / values_per_byte<VALUE>, GROUPS = (WIDTH + GROUP - 1) / GROUP;

// Whether this lane has its quad's sums.
DEVICE bool on_diagonal() {
    return threadIdx.x % 4 == threadIdx.x % WARP / 8;
}

DEVICE f32 diagonal_of(const f32 (&sums)[4], int line) {
    const f32 even = sums[2 * line], odd = sums[2 * line + 1];
    return threadIdx.x / 4 % 2 ? odd : even;
}

constexpr int WORD_PAIRS = PER_WORD / 2, EXPONENT = cheap_exponent<VALUE>(0);
constexpr int ODD_EXPONENT = cheap_exponent<VALUE>(1) - EXPONENT; // what odd pairs of the weight have more

DEVICE f32 power_of_two(int exponent) {
    return __uint_as_float((u32)(127 + exponent) << 23);
}

// What to take from the exponents of the quad's run, so that all of it fits f16.
DEVICE int surplus_exponent(const f32 (&values)[VEC]) {
    f32 sums[4] = {};
#pragma unroll
    for (int i = 0; i < VEC; i++)
        sums[i % 4] += fabsf(values[i]);
    const int exponent = (int)(__float_as_uint(warp_sum<4>(sum_of<4>(sums))) >> 23) - 127;
    return min(max(exponent - 14, -120), 127 + EXPONENT);
}

struct PairedInput {
    Rows values;
    u32 pairs[ROWS][CHUNKS][VEC / 2]; // in the order of cheap_pair
    f32 units[ROWS][CHUNKS];          // of the tensor cores' sums
    f32 totals[ROWS][CHUNKS];         // over the quad

    __device__ __forceinline__ void prepare(int row) {
        constexpr u32 EVEN = powers_of_two<f16>(0), ODD = powers_of_two<f16>(ODD_EXPONENT);
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; chunk++) {
            u32(&own)[VEC / 2] = pairs[row][chunk];
            const int surplus = surplus_exponent(values[row][chunk]);
            f32 sums[4] = {};
#pragma unroll
            for (int i = 0; i < VEC / 2; i++) {
                const f32 *word = values[row][chunk] + i / WORD_PAIRS * PER_WORD;
                const f32 factor = power_of_two(-surplus - i % 2 * ODD_EXPONENT);
                own[i] = pack2<f16>(word[cheap_place<VALUE>(i % WORD_PAIRS, 0)] * factor,
                                    word[cheap_place<VALUE>(i % WORD_PAIRS, 1)] * factor);
            }
#pragma unroll
            for (int i = 0; i < VEC / 2; i += 2)
                mma_16x8x16<f16>(sums, {EVEN, EVEN, ODD, ODD}, own[i], own[i + 1]);
            units[row][chunk] = power_of_two(surplus - EXPONENT);
            totals[row][chunk] = diagonal_of(sums, 0) * power_of_two(surplus);
        }
    }
};

struct PackedLines {
    Vec<u32, WORDS> words[LINES][CHUNKS];
    SCALE scales[LINES][CHUNKS]; // 0 where the lane has no sum
    int zero_points[LINES][CHUNKS];

    // Past the last output it reads earlier ones again. The diagonal's lane may lie past the end of the row.
    __device__ __forceinline__ void load(const nfi_matvec_params &params, int first) {
        first = RAGGED ? first : min(first, params.outputs - OUTPUTS);
#pragma unroll
        for (int line = 0; line < LINES; line++) {
            const i64 index = (i64)(line / OUTPUTS * params.outputs + first) +
                              (RAGGED ? min(line % OUTPUTS, params.outputs - 1 - first) : line % OUTPUTS);
            const u8 *start = static_cast<const u8 *>(params.weight) + index * ROW_BYTES + member() * 4 * WORDS;
#pragma unroll
            for (int chunk = 0; chunk < CHUNKS; chunk++) {
                if (inside(chunk))
                    words[line][chunk] = load_once<WORDS>(start + chunk * TEAM * 4 * WORDS);
                const i64 group = index * GROUPS + min((u32)column_of(chunk) / GROUP, GROUPS - 1u);
                if (MMA && !on_diagonal())
                    continue;
                scales[line][chunk] = static_cast<const SCALE *>(params.scales)[group];
                if (ZERO_POINTS)
                    zero_points[line][chunk] = static_cast<const i8 *>(params.zero_points)[group];
            }
        }
    }

    __device__ __forceinline__ u32 pair(int line, int chunk, int i) const {
        return cheap_pair<VALUE>(words[line][chunk].items[i / WORD_PAIRS], i % WORD_PAIRS);
    }

    __device__ __forceinline__ void multiply(const PairedInput &x, Accumulators &acc) const {
#pragma unroll
        for (int turn = 0; turn < LINES * CHUNKS; turn += 2) {
            const int upper = turn % LINES, chunk = turn / LINES;
            f32 sums[ROWS][4] = {};
#pragma unroll
            for (int i = 0; i < VEC / 2; i += 2) {
                const u32 weights[4] = {pair(upper, chunk, i), pair(upper + 1, chunk, i), pair(upper, chunk, i + 1),
                                        pair(upper + 1, chunk, i + 1)};
#pragma unroll
                for (int row = 0; row < ROWS; row++)
                    mma_16x8x16<f16>(sums[row], weights, x.pairs[row][chunk][i], x.pairs[row][chunk][i + 1]);
            }
#pragma unroll
            for (int i = 0; i < 2 * ROWS; i++) {
                const int row = i / 2, line = upper + i % 2;
                const f32 offset = (f32)(unsigned_excess<VALUE> + zero_points[line][chunk]);
                const f32 excess = ZERO_POINTS || unsigned_excess<VALUE> != 0 ? offset * x.totals[row][chunk] : 0;
                const f32 sum = fmaf(diagonal_of(sums[row], i % 2), x.units[row][chunk], -excess);
                acc[row * LINES + line] = fmaf(sum, widen(scales[line][chunk]), acc[row * LINES + line]);
            }
        }
    }

    __device__ __forceinline__ void multiply(const FloatInput &x, Accumulators &acc) const {
#pragma unroll
        for (int turn = 0; turn < LINES * CHUNKS; turn++) {
            const int line = turn % LINES, chunk = turn / LINES;
            f32 sums[ROWS] = {};
#pragma unroll
            for (int i = 0; i < VEC; i++) {
                const f32 value = value_in<VALUE>(words[line][chunk].items[i / PER_WORD], i % PER_WORD);
#pragma unroll
                for (int row = 0; row < ROWS; row++)
                    sums[row] = fmaf(value - (f32)zero_points[line][chunk], x.values[row][chunk][i], sums[row]);
            }
#pragma unroll
            for (int row = 0; row < ROWS; row++)
                acc[row * LINES + line] = fmaf(sums[row], widen(scales[line][chunk]), acc[row * LINES + line]);
        }
    }
};

#ifdef ENTRY_quant_matvec
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT) quant_matvec(const nfi_matvec_params params) {
    run_matvec<PackedLines, choose<MMA, PairedInput, FloatInput>>(params);
}
#endif
