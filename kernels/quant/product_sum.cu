// Adds up the parts of a product that product_mma.cu or product_hopper.cu has split, in a fixed order.
#include "kernels/common/overlap.cuh"
#include "kernels/quant/product_results.cuh"

constexpr int IN_FLIGHT = 8;

#ifdef ENTRY_quant_product_sum
extern "C" __global__ void __launch_bounds__(NFI_QUANT_SUM_THREADS)
    quant_product_sum(const nfi_quant_product_params p) {
    const u32 across = (p.outputs + 3) / 4, item = (u32)global_thread();
    const int row = item / across, output = item % across * 4;
    let_next_kernel_start();
    await_previous_kernel();
    if (row >= p.rows)
        return;
    f32 sums[4] = {};
    for (int first = 0; first < p.splits; first += IN_FLIGHT) {
        Vec<f32, 4> parts[IN_FLIGHT] = {};
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
            if (first + i < p.splits)
                parts[i] = load_vec<4>(partial_at(p, first + i, row, output));
#pragma unroll
        for (int i = 0; i < 4 * IN_FLIGHT; i++)
            sums[i % 4] += parts[i / 4].items[i % 4];
    }
    store_results(p, row, output, sums);
}
#endif
