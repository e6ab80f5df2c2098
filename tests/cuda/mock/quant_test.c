/* How many kernels a quantised product takes on a GPU. */
#include "cuda/mock/mock.h"
#include "support/testing.h"

static long launches(void) {
    return mock_calls("cuLaunchKernel") + mock_calls("cuLaunchKernelEx") + mock_calls("cublasLtMatmul");
}

static void the_small_dtypes_are_moved_by_the_kernels_of_u8(void **state) {
    nf_ctx *c = *state;
    const nf_dtype dtypes[] = {NF_U8, NF_I8, NF_F8_E4M3, NF_F8_E5M2};
    long compiles = 0;
    for (int i = 0; i < NFI_COUNT(dtypes); i++) {
        assert_non_null(nf_contiguous(c, nf_transpose(c, nf_zeros(c, dtypes[i], NF_DIMS(2, 2)), 0, 1)));
        compiles = i ? compiles : mock_calls("nvrtcCompileProgram");
        assert_int_equal(mock_calls("nvrtcCompileProgram"), compiles);
    }
}

static nf_qweight *int4_weight(nf_ctx *c) {
    const nf_quant_parts parts = {.size = sizeof parts,
                                  .format = NF_QUANT_INT4,
                                  .rows = 1024,
                                  .columns = 2048,
                                  .group_size = 128,
                                  .values = nf_zeros(c, NF_U8, NF_DIMS(1024, 1024)),
                                  .scales = nf_zeros(c, NF_F16, NF_DIMS(1024, 16))};
    return nf_qweight_new(c, &parts);
}

static void two_rows_take_one_kernel_with_their_norm_gate_and_residual(void **state) {
    nf_ctx *c = *state;
    nf_qweight *weight = int4_weight(c);
    nf_tensor *x = nf_zeros(c, NF_BF16, NF_DIMS(2, 2048));
    const nf_fused_linear_opts opts = {.size = sizeof opts,
                                       .norm = NF_FUSED_RMS_NORM,
                                       .activation = NF_ACTIVATION_SWIGLU,
                                       .residual = nf_zeros(c, NF_BF16, NF_DIMS(2, 512))};
    const long before = launches();
    assert_shape(nf_quant_fused_linear(c, x, weight, NULL, &opts), 2, 512);
    assert_int_equal(launches() - before, 1);
    nf_qweight_free(weight);
}

static void the_weight_is_unpacked_only_for_many_rows(void **state) {
    nf_ctx *c = *state;
    nf_qweight *weight = int4_weight(c);
    for (int64_t rows = 1; rows <= 4096; rows *= 64) {
        nf_tensor *x = nf_zeros(c, NF_F16, NF_DIMS(rows, 2048));
        nf_reset_peak_memory(c);
        assert_shape(nf_quant_linear(c, x, weight, NULL), rows, 1024);
        const nf_memory_stats memory = memory_of(c);
        assert_int_equal(memory.peak - memory.in_use >= (uint64_t)2 * 1024 * 2048, rows > 64);
    }
    nf_qweight_free(weight);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(the_small_dtypes_are_moved_by_the_kernels_of_u8),
        DEVICE_TEST(two_rows_take_one_kernel_with_their_norm_gate_and_residual),
        DEVICE_TEST(the_weight_is_unpacked_only_for_many_rows),
    };
    choose_device("cuda");
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
