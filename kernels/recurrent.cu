// One step of a recurrent cell on operands of DTYPE, with a thread for each unit of each sequence. GATES is 1 for a
// plain cell, whose activation RELU chooses, 3 for a GRU and 4 for an LSTM. A step is bound by latency, not bandwidth,
// so each thread issues all its loads before its first store.
#include "fault.cuh"
#include "operand.cuh"
#include "recurrent_params.h"

using T = wide<DTYPE>;
constexpr bool GRU = GATES == 3, LSTM = GATES == 4, HAS_MEMORY = GRU || LSTM;
constexpr int SAVED = HAS_MEMORY ? 4 : 1;

// Where a thread's unit lies in the rows of states, of gates and of the trace.
struct Unit {
    i64 row, state, gates, trace;
};

DEVICE Unit unit_of(const nfi_cell_params &p) {
    const i64 state = global_thread();
    const i64 row = (state | p.width) >> 32 ? state / p.width : (u32)state / (u32)p.width;
    const i64 column = state - row * p.width;
    return {row, state, row * GATES * p.width + column, row * p.trace_stride + column};
}

template <int N> DEVICE void load_gates(const void *data, i64 first, i64 width, T (&values)[N]) {
#pragma unroll
    for (int i = 0; i < N; i++)
        values[i] = load_value<DTYPE, T>(data, first + i * width);
}

template <int N> DEVICE void store_gates(void *data, i64 first, i64 width, const T *values) {
#pragma unroll
    for (int i = 0; i < N; i++)
        store_value<DTYPE>(data, first + i * width, values[i]);
}

DEVICE T gate(T x) {
    return 1 / (1 + exp(-x));
}

#ifdef ENTRY_cell_forward
// Returns the new h.
DEVICE T advance(const T *input, const T *product, T *pre, T &memory) {
#pragma unroll
    for (int i = 0; i < GATES; i++)
        pre[i] = input[i] + product[i];
    if constexpr (LSTM) {
        memory = gate(pre[1]) * memory + gate(pre[0]) * tanh(pre[2]);
        return gate(pre[3]) * tanh(memory);
    } else if constexpr (GRU) {
        pre[2] = input[2] + gate(pre[0]) * product[2];
        pre[3] = product[2];
        const T fresh = tanh(pre[2]);
        return memory = fresh + gate(pre[1]) * (memory - fresh);
    } else {
        return !RELU ? tanh(pre[0]) : pre[0] < 0 ? 0 : pre[0];
    }
}

extern "C" __global__ void __launch_bounds__(NFI_CELL_THREADS) cell_forward(const nfi_cell_params p) {
    const Unit unit = unit_of(p);
    if (unit.row >= p.batch)
        return;
    T input[GATES], product[GATES], pre[4] = {};
    load_gates(p.input, unit.gates, p.width, input);
    load_gates(p.product, unit.gates, p.width, product);
    T memory = HAS_MEMORY ? load_value<T, T>(p.memory_before, unit.state) : 0;
    const i64 length = p.lengths ? p.lengths[unit.row] : p.steps;
    if (p.step == 0 && (length < 0 || length > p.steps))
        raise_fault(p.fault, p.fault_kind, length, p.steps);

    const bool live = p.step < length;
    const T h = live ? advance(input, product, pre, memory) : load_value<DTYPE, T>(p.h_before, unit.trace);
    store_value<DTYPE>(p.h_after, unit.trace, h);
    store_value<DTYPE>(p.y, unit.state, live ? h : 0);
    if constexpr (HAS_MEMORY)
        store_value<T>(p.memory_after, unit.state, memory);
    if (p.saved)
        store_gates<SAVED>(p.saved, unit.trace, p.width, pre);
}
#endif

#ifdef ENTRY_cell_backward
// Turns dh and dc into what reaches the earlier state other than through the product. A GRU leaves in dpre[3] the
// gradient of the hidden part of its new gate.
DEVICE void retreat(const T *pre, T before, T after, T &dh, T &dc, T *dpre) {
    if constexpr (LSTM) {
        const T in = gate(pre[0]), forget = gate(pre[1]), fresh = tanh(pre[2]), out = gate(pre[3]), shown = tanh(after);
        dc += dh * out * (1 - shown * shown);
        dpre[0] = dc * fresh * in * (1 - in);
        dpre[1] = dc * before * forget * (1 - forget);
        dpre[2] = dc * in * (1 - fresh * fresh);
        dpre[3] = dh * shown * out * (1 - out);
        dc *= forget;
        dh = 0;
    } else if constexpr (GRU) {
        const T reset = gate(pre[0]), keep = gate(pre[1]), fresh = tanh(pre[2]);
        dpre[2] = dh * (1 - keep) * (1 - fresh * fresh);
        dpre[3] = dpre[2] * reset;
        dpre[0] = dpre[3] * pre[3] * (1 - reset);
        dpre[1] = dh * (before - fresh) * keep * (1 - keep);
        dh *= keep;
    } else {
        const T h = tanh(pre[0]);
        dpre[0] = !RELU ? dh * (1 - h * h) : pre[0] <= 0 ? 0 : dh;
        dh = 0;
    }
}

extern "C" __global__ void __launch_bounds__(NFI_CELL_THREADS) cell_backward(const nfi_cell_params p) {
    const Unit unit = unit_of(p);
    if (unit.row >= p.batch)
        return;
    T pre[SAVED], dpre[4] = {};
    load_gates(p.saved, unit.trace, p.width, pre);
    const T before = HAS_MEMORY ? load_value<T, T>(p.memory_before, unit.state) : 0;
    const T after = LSTM ? load_value<T, T>(p.memory_after, unit.state) : 0;
    T dh = load_value<T, T>(p.dh, unit.state), dc = LSTM ? load_value<T, T>(p.dc, unit.state) : 0;
    const T dy = p.dy ? load_value<DTYPE, T>(p.dy, unit.state) : 0;
    dh += p.product ? load_value<DTYPE, T>(p.product, unit.state) : 0;
    if (!p.lengths || p.step < p.lengths[unit.row]) {
        dh += dy;
        retreat(pre, before, after, dh, dc, dpre);
    }

    store_gates<GATES>(p.dinput, unit.gates, p.width, dpre);
    store_value<T>(p.dh, unit.state, dh);
    if constexpr (LSTM)
        store_value<T>(p.dc, unit.state, dc);
    if constexpr (GRU) {
        dpre[2] = dpre[3];
        store_gates<GATES>(p.dhidden, unit.gates, p.width, dpre);
    }
}
#endif
