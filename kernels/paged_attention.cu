// Attention of one new token for each row to its sequence in a paged cache, with RoPE and the storing of its key and
// value. FREQUENCY is the dtype of RoPE's frequencies.
//
// A block serves HEADS query heads that share a kv head, and one split of the old keys. KEY_LANES threads share a key,
// and each such slot keeps a running softmax over DEPTH keys at a time. The slots are merged within each warp, then
// across the block, and last across the splits, by whichever block finishes last. The grid is fixed, and the lengths
// decide how many splits work, so one launch suits them all. Earlier steps wrote the old keys, so the first of them are
// fetched while the kernel that makes q still runs.
#include "fault.cuh"
#include "overlap.cuh"
#include "paged.cuh"
#include "rope.cuh"
#include "scalar_math.cuh"
#include "warp.cuh"

using T = wide<DTYPE>;
constexpr int WARPS = THREADS / WARP, SLOTS = THREADS / KEY_LANES, SPAN = SLOTS * DEPTH, COLUMNS = KEY_LANES * VEC;
constexpr int NEW_KEY = HEADS, NEW_VALUE = HEADS + 1; // among the token's heads, after its queries

DEVICE int slot() {
    return threadIdx.x / KEY_LANES;
}

DEVICE int first_column() {
    return threadIdx.x % KEY_LANES * VEC;
}

struct Work {
    int unit, split, row, kv_head, first_head; // a unit is what its splits have in common
    int position, begin, end, splits;          // no splits for an idle row
    const int *pages;
};

DEVICE Work find_work(const nfi_paged_attention_params &params) {
    const int tiles = params.group / HEADS, units = params.layer.kv_heads * tiles;
    Work work = {(int)blockIdx.x / params.splits, (int)blockIdx.x % params.splits};
    work.row = work.unit / units;
    work.kv_head = work.unit % units / tiles;
    work.first_head = work.unit % units * HEADS;
    const int sequence = params.rows[2 * work.row];
    work.position = params.rows[2 * work.row + 1];
    if (sequence < 0 || (params.demand && *params.demand > params.row_count))
        return work;
    const int spans = max((work.position + SPAN - 1) / SPAN, 1), each = (spans + params.splits - 1) / params.splits;
    work.splits = (spans + each - 1) / each;
    work.begin = work.split * each * SPAN;
    work.end = min(work.begin + each * SPAN, work.position);
    work.pages = params.layer.table + (i64)sequence * params.layer.table_width;
    return work;
}

struct Keys {
    Vec<DTYPE, VEC> k[DEPTH], v[DEPTH];
};

// Zeros past the end.
DEVICE Keys load_keys(const nfi_paged_layer &layer, const Work &work, int first) {
    const DTYPE *addresses[DEPTH];
#pragma unroll
    for (int i = 0; i < DEPTH; i++) {
        const int position = min(first + i * SLOTS + slot(), work.position);
        addresses[i] = cached_head(layer, work.pages, position, work.kv_head) + first_column();
    }
    Keys keys = {};
#pragma unroll
    for (int i = 0; i < DEPTH; i++)
        if (first + i * SLOTS + slot() < work.end && first_column() < WIDTH) {
            keys.k[i] = load_vec<VEC>(addresses[i]);
            keys.v[i] = load_vec<VEC>(addresses[i] + value_offset(layer));
        }
    return keys;
}

using Token = DTYPE[HEADS + 2][COLUMNS];

DEVICE int own_pair() {
    return threadIdx.x % (COLUMNS / 2);
}

// Turns the token's queries and key, and leaves them and its value in shared memory, padded with zeros.
DEVICE void stage_token(const nfi_paged_attention_params &params, const Work &work, Rotation<T> rotation,
                        Token &token) {
    const int pair = own_pair();
    const bool turns = pair < params.pairs, apart = turns && !params.interleaved;
    const int columns[2] = {apart ? pair : 2 * pair, apart ? pair + params.pairs : 2 * pair + 1};
    for (int head = threadIdx.x / (COLUMNS / 2); head <= NEW_VALUE; head += THREADS / (COLUMNS / 2)) {
        const nfi_paged_heads source = head < NEW_KEY ? params.q : head == NEW_KEY ? params.k : params.v;
        const int index = head < NEW_KEY ? work.first_head + head : work.kv_head;
        T values[2];
#pragma unroll
        for (int i = 0; i < 2; i++)
            values[i] =
                columns[i] < params.layer.head_size ? widen(element_of(source, work.row, index, columns[i])) : 0;
        if (turns && head != NEW_VALUE)
            rotation.turn(values[0], values[1]);
#pragma unroll
        for (int i = 0; i < 2; i++)
            token[head][columns[i]] = convert<DTYPE>(values[i]);
    }
    __syncthreads();
}

// What is taken from the scores before exp. With no score yet, anything finite will do.
DEVICE T offset_for(T highest) {
    return highest == -infinity<T>() ? 0 : highest;
}

// A softmax in progress: the weights are exp(score - highest).
struct Running {
    T highest, weight, sums[VEC];

    __device__ void raise(T higher) {
        const T shrink = exp_for<DTYPE>(highest - offset_for(higher));
        highest = higher;
        weight *= shrink;
#pragma unroll
        for (int i = 0; i < VEC; i++)
            sums[i] *= shrink;
    }
};

// Takes in COUNT keys, of which key i counts if i * SLOTS < remaining.
template <int COUNT>
DEVICE void attend(Running (&heads)[HEADS], const T (&q)[HEADS][VEC], const Vec<DTYPE, VEC> (&k)[COUNT],
                   const Vec<DTYPE, VEC> (&v)[COUNT], int remaining) {
    T scores[HEADS][COUNT], values[VEC];
#pragma unroll
    for (int key = 0; key < COUNT; key++) {
        unpack(k[key], values);
#pragma unroll
        for (int head = 0; head < HEADS; head++) {
            T dot = 0;
#pragma unroll
            for (int i = 0; i < VEC; i++)
                dot += q[head][i] * values[i];
            dot = warp_sum<KEY_LANES>(dot);
            scores[head][key] = key * SLOTS < remaining ? dot : -infinity<T>();
        }
    }
#pragma unroll
    for (int head = 0; head < HEADS; head++) {
        T highest = heads[head].highest;
#pragma unroll
        for (int key = 0; key < COUNT; key++)
            highest = fmax(highest, scores[head][key]);
        heads[head].raise(highest);
    }
#pragma unroll
    for (int key = 0; key < COUNT; key++) {
        unpack(v[key], values);
#pragma unroll
        for (int head = 0; head < HEADS; head++) {
            const T weight = exp_for<DTYPE>(scores[head][key] - offset_for(heads[head].highest));
            heads[head].weight += weight;
#pragma unroll
            for (int i = 0; i < VEC; i++)
                heads[head].sums[i] += weight * values[i];
        }
    }
}

// The same, for a whole head, in memory.
struct Partial {
    T sums[WIDTH], highest, weight;
};

// Over the lanes of a warp that hold the same columns.
template <class Op> DEVICE T across_slots(T value, Op op) {
#pragma unroll
    for (int mask = KEY_LANES; mask < WARP; mask *= 2)
        value = op(value, shuffle_xor(value, mask));
    return value;
}

DEVICE void merge_warp(Running head, Partial &partial) {
    head.raise(across_slots(head.highest, Larger{}));
    head.weight = across_slots(head.weight, Add{});
#pragma unroll
    for (int i = 0; i < VEC; i++)
        head.sums[i] = across_slots(head.sums[i], Add{});
    if (threadIdx.x % WARP * VEC < WIDTH)
        memcpy(&partial.sums[first_column()], head.sums, sizeof head.sums);
    if (threadIdx.x % WARP == 0) {
        partial.highest = head.highest;
        partial.weight = head.weight;
    }
}

struct Column {
    T highest, weight, sum;
};

DEVICE Column merge_column(const Partial (*parts)[HEADS], int count, int head, int column) {
    Column merged = {-infinity<T>(), 0, 0};
#pragma unroll 8
    for (int i = 0; i < count; i++)
        merged.highest = fmax(merged.highest, parts[i][head].highest);
#pragma unroll 8
    for (int i = 0; i < count; i++) {
        const T share = exp_for<DTYPE>(parts[i][head].highest - offset_for(merged.highest));
        merged.weight += share * parts[i][head].weight;
        merged.sum += share * parts[i][head].sums[column];
    }
    return merged;
}

template <class Visit> DEVICE void for_each_column(Visit visit) {
    for (int i = threadIdx.x; i < HEADS * WIDTH; i += THREADS)
        visit(i / WIDTH, i % WIDTH);
}

// With no parts, zeros.
DEVICE void write_result(const nfi_paged_attention_params &params, const Work &work, const Partial (*parts)[HEADS],
                         int count) {
    const int size = params.layer.head_size;
    for_each_column([&](int head, int column) {
        const Column merged = merge_column(parts, count, head, column);
        if (column < size)
            store_value<DTYPE>(params.out, ((i64)work.unit * HEADS + head) * size + column,
                               merged.weight == 0 ? 0 : merged.sum / merged.weight);
    });
}

// Whether this block is the last of its unit to get here, and so can see what the others wrote before they did.
DEVICE bool arrives_last(unsigned *counter, int splits) {
    __shared__ bool last;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0)
        last = atomicInc(counter, splits - 1) == splits - 1; // which leaves it at 0
    __syncthreads();
    __threadfence();
    return last;
}

DEVICE void merge_splits(const nfi_paged_attention_params &params, const Work &work, const Partial (*warps)[HEADS]) {
    const auto splits = static_cast<Partial(*)[HEADS]>(params.partials) + work.unit * params.splits;
    for_each_column([&](int head, int column) {
        const Column merged = merge_column(warps, WARPS, head, column);
        Partial &partial = splits[work.split][head];
        partial.sums[column] = merged.sum;
        if (column == 0) {
            partial.highest = merged.highest;
            partial.weight = merged.weight;
        }
    });
    if (arrives_last(params.counters + work.unit, work.splits))
        write_result(params, work, splits, work.splits);
}

#ifdef ENTRY_paged_attention
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    paged_attention(const nfi_paged_attention_params params) {
    __shared__ __align__(16) Token token;
    __shared__ Partial warps[WARPS][HEADS];
    let_next_kernel_start();
    const Work work = find_work(params);
    if (work.splits == 0 && work.split == 0) {
        await_previous_kernel();
        if (params.demand && *params.demand > params.row_count)
            raise_fault(params.fault, params.fault_kind, *params.demand, params.row_count);
        write_result(params, work, warps, 0);
    }
    if (work.split >= work.splits)
        return;
    DTYPE *new_key = cached_head(params.layer, work.pages, work.position, work.kv_head) + first_column();
    Keys keys = load_keys(params.layer, work, work.begin);
    if (is_present<FREQUENCY> && !params.settled)
        await_previous_kernel();
    const bool turns = own_pair() < params.pairs;
    const u64 step = turns ? phase_step<FREQUENCY>(params.frequencies, params.log2_ratio, own_pair(), false) : 0;
    const Rotation<T> rotation(step * work.position);
    await_previous_kernel();

    stage_token(params, work, rotation, token);
    T q[HEADS][VEC];
    Running heads[HEADS];
#pragma unroll
    for (int head = 0; head < HEADS; head++) {
        heads[head] = {-infinity<T>()};
        unpack(load_vec<VEC>(&token[head][first_column()]), q[head]);
#pragma unroll
        for (int i = 0; i < VEC; i++)
            q[head][i] *= (T)params.scale;
    }
    // The last warp has the fewest old keys, so its last slot takes the new one.
    if (work.split == 0 && threadIdx.x / WARP == WARPS - 1) {
        const bool mine = slot() == SLOTS - 1;
        const Vec<DTYPE, VEC> k[] = {load_vec<VEC>(&token[NEW_KEY][first_column()])};
        const Vec<DTYPE, VEC> v[] = {mine ? load_vec<VEC>(&token[NEW_VALUE][first_column()]) : Vec<DTYPE, VEC>{}};
        if (mine && first_column() < WIDTH && work.first_head == work.kv_head * params.group) {
            store_vec<VEC>(new_key, k[0]);
            store_vec<VEC>(new_key + value_offset(params.layer), v[0]);
        }
        attend(heads, q, k, v, mine);
    }
#pragma unroll 1
    for (int first = work.begin; first < work.end; first += SPAN) {
        attend(heads, q, keys.k, keys.v, work.end - first - slot());
        if (first + SPAN < work.end)
            keys = load_keys(params.layer, work, first + SPAN);
    }

#pragma unroll
    for (int head = 0; head < HEADS; head++)
        merge_warp(heads[head], warps[threadIdx.x / WARP][head]);
    __syncthreads();
    if (work.splits == 1)
        write_result(params, work, warps, WARPS);
    else
        merge_splits(params, work, warps);
}
#endif
