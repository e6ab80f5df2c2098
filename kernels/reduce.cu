// SUM, MAX or ARGMAX (OP) over any axes. A team of TEAM threads shares each kept item. With ALONG, memory runs along a
// reduced axis: a vector holds VEC terms of one result, and a team's threads are neighbours. Otherwise a vector holds
// one term each of VEC results, and neighbouring threads are in different teams.
// When there are few results, several blocks share each, and leave states for a second launch. IN or OUT is then State.
#include "axes.cuh"
#include "columns.cuh"
#include "operand.cuh"
#include "reduce_params.h"

using T = WIDE;

struct Candidate {
    T value;
    i64 position;
};
using State = choose<OP == NFI_REDUCE_OP_ARGMAX, Candidate, T>;

DEVICE T lowest() {
    return is_float<T> ? (T)-infinity<choose<is_float<T>, T, f32>>() : (T)(-0x7fffffffffffffffLL - 1);
}

template <class S> DEVICE S make_state(T value, i64 position) {
    if constexpr (is_same<S, Candidate>)
        return {value, position};
    else
        return value;
}

struct Combine {
    __device__ T operator()(T a, T b) const {
        if (OP == NFI_REDUCE_OP_SUM)
            return a + b;
        return a > b || a != a ? a : b;
    }

    __device__ Candidate operator()(Candidate a, Candidate b) const {
        const bool a_is_nan = a.value != a.value, b_is_nan = b.value != b.value;
        const bool tied = a.value == b.value || (a_is_nan && b_is_nan);
        return (tied ? a.position < b.position : a_is_nan || a.value > b.value) ? a : b;
    }
};

template <class In> DEVICE void absorb(State (&states)[VEC], const Vec<In, VEC> &terms, i64 item) {
    choose<is_same<In, Candidate>, Candidate, T> values[VEC];
    unpack(terms, values);
#pragma unroll
    for (int i = 0; i < VEC; i++) {
        if constexpr (is_same<In, Candidate>)
            states[i] = Combine{}(states[i], values[i]);
        else
            states[i] = Combine{}(states[i], make_state<State>(values[i], ALONG ? item * VEC + i : item));
    }
}

template <class Out, class S> DEVICE Out result_of(S state, f64 divisor) {
    if constexpr (is_same<S, Candidate> && !is_same<Out, Candidate>)
        return state.position;
    else if constexpr (OP == NFI_REDUCE_OP_SUM && is_float<S>)
        return convert<Out>(state / (S)divisor);
    else
        return convert<Out>(state);
}

#ifdef ENTRY_reduce
extern "C" __global__ void __launch_bounds__(NFI_REDUCE_THREADS) reduce(const nfi_reduce_params params) {
    constexpr int TEAMS = NFI_REDUCE_THREADS / TEAM, RESULTS = ALONG ? 1 : VEC;
    constexpr int UNROLL = VEC * sizeof(IN) < 16 ? 8 : 4;
    __shared__ State slots[ALONG ? NFI_REDUCE_THREADS / WARP : NFI_REDUCE_THREADS * VEC];
    const u32 tiles = gridDim.x / params.splits, split = blockIdx.x / tiles;
    const u32 member = ALONG ? threadIdx.x % TEAM : threadIdx.x / TEAMS;
    const INDEX kept = (INDEX)(blockIdx.x % tiles) * TEAMS + (ALONG ? threadIdx.x / TEAM : threadIdx.x % TEAMS);
    const bool real = kept < (INDEX)params.kept.items;
    INDEX starts[2];
    locate<KEPT_RANK>(params.kept, real ? kept : 0, starts);
    const IN *in = static_cast<const IN *>(params.in) + starts[0];

    State states[VEC];
#pragma unroll
    for (int i = 0; i < VEC; i++)
        states[i] = make_state<State>(OP == NFI_REDUCE_OP_SUM ? 0 : lowest(), 0x7fffffffffffffffLL);
    const INDEX count = real ? params.reduced.items : 0, step = (INDEX)params.splits * (TEAM * UNROLL);
    for (INDEX first = (INDEX)split * (TEAM * UNROLL) + member; first < count; first += step) {
        Vec<IN, VEC> terms[UNROLL];
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            INDEX offset[1];
            locate<REDUCED_RANK>(params.reduced, first + u * TEAM, offset);
            if (first + u * TEAM < count)
                terms[u] = load_vec<VEC>(in + offset[0]);
        }
#pragma unroll
        for (int u = 0; u < UNROLL; u++)
            if (first + u * TEAM < count)
                absorb(states, terms[u], first + u * TEAM);
    }

    if (ALONG) {
#pragma unroll
        for (int i = 1; i < VEC; i++)
            states[0] = Combine{}(states[0], states[i]);
        states[0] = team_reduce<TEAM>(states[0], Combine{}, slots);
    } else {
        fold_columns<NFI_REDUCE_THREADS, TEAMS>(states, Combine{}, slots);
    }
    if (!real || member != 0)
        return;
    OUT *out = static_cast<OUT *>(params.out) + split * params.outputs + starts[1];
#pragma unroll
    for (int i = 0; i < RESULTS; i++)
        out[i * params.out_step] = result_of<OUT>(states[i], params.divisor);
}
#endif
