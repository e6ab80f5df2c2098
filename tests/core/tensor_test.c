/* Making tensors, what views show, casts, and the rules for writing. */
#include "support/testing.h"

#include <math.h>
#include <stdlib.h>

static void dtypes_have_names_and_sizes(void **state) {
    (void)state;
    const char *const names[] = {"invalid", "f32",  "f64", "f16",    "bf16",   "i32",    "i64",
                                 "u8",      "bool", "i8",  "f8e4m3", "f8e5m2", "invalid"};
    const size_t sizes[] = {0, 4, 8, 2, 2, 4, 8, 1, 1, 1, 1, 1, 0};
    for (int i = 0; i < NFI_COUNT(names); i++) {
        assert_string_equal(nf_dtype_name(NF_F32 - 1 + i), names[i]);
        assert_int_equal(nf_dtype_size(NF_F32 - 1 + i), sizes[i]);
    }
    assert_int_equal(nf_dtype_size(-1), 0);
}

static void queries_describe_a_view(void **state) {
    nf_ctx *c = *state;
    nf_tensor *x = nf_transpose(c, counting(c, NF_I32, NF_DIMS(2, 3, 4)), 0, -1);
    int64_t numbers[] = {-7, -7, -7};
    assert_int_equal(nf_shape(x, numbers, 2), 3);
    assert_memory_equal(numbers, ((int64_t[]){4, 3, -7}), sizeof numbers);
    assert_int_equal(nf_strides(x, numbers, 3), 3);
    assert_memory_equal(numbers, ((int64_t[]){1, 4, 12}), sizeof numbers);
    assert_int_equal(nf_shape(x, NULL, 0), 3);
    assert_int_equal(nf_dim(x, -1), 2);
    assert_int_equal(nf_dim(x, 3), -1);
    assert_int_equal(nf_dim(x, -4), -1);
    assert_int_equal(nf_numel(x), 24);
    assert_int_equal(nf_tensor_dtype(x), NF_I32);
}

static void every_dtype_is_made_written_and_read(void **state) {
    nf_ctx *c = *state;
    for (nf_dtype dtype = NF_F32; dtype <= NF_BOOL; dtype++) {
        assert_true(scalar_of(c, nf_full(c, dtype, NF_SCALAR, 1)) == 1);
        nf_tensor *x = vector_of(c, dtype, VALUES(1, 0, 1));
        const int64_t zeros[2] = {0};
        nf_write(c, nf_slice(c, x, 0, 1, 3, 1), zeros, 2 * nf_dtype_size(dtype));
        assert_values(c, x, 1, 0, 0);
        assert_int_equal(nf_read(c, nf_from_host(c, dtype, NF_DIMS(2, 0), NULL, 0), NULL, 0), NF_OK);
    }
}

static void ranges_stop_before_their_end(void **state) {
    nf_ctx *c = *state;
    assert_values(c, nf_arange(c, NF_I32, 5, -1, -2), 5, 3, 1);
    assert_values(c, nf_arange(c, NF_F32, 0, 1, 0.25), 0, 0.25, 0.5, 0.75);
    assert_values(c, nf_arange(c, NF_U8, 254, 256, 1), 254, 255);
    assert_shape(nf_arange(c, NF_F32, 2, 2, 1), 0);
}

static void integers_keep_all_their_bits(void **state) {
    nf_ctx *c = *state;
    const int64_t big[] = {(1LL << 60) + 1, (1LL << 60) + 2};
    nf_tensor *x = nf_from_host(c, NF_I64, NF_DIMS(2), big, sizeof big);
    int64_t sum = 0;
    nf_read(c, nf_sum(c, nf_add_scalar(c, x, 1), NF_ALL_AXES, 0), &sum, sizeof sum);
    assert_int_equal(sum, (1LL << 61) + 5);
    assert_values(c, nf_argmax(c, x, 0, 0), 1);
    assert_values(c, nf_add_scalar(c, vector_of(c, NF_I32, VALUES(INT32_MAX)), 1), INT32_MIN);
}

static void views_show_the_right_elements(void **state) {
    nf_ctx *c = *state;
    nf_tensor *x = counting(c, NF_F32, NF_DIMS(2, 3)), *row = counting(c, NF_F32, NF_DIMS(5));
    assert_values(c, nf_transpose(c, x, 0, 1), 0, 3, 1, 4, 2, 5);
    assert_values(c, nf_reshape(c, nf_transpose(c, x, 0, 1), NF_DIMS(-1)), 0, 3, 1, 4, 2, 5);
    assert_shape(nf_reshape(c, x, NF_DIMS(3, -1, 1)), 3, 2, 1);
    nf_tensor *permuted = nf_permute(c, counting(c, NF_F32, NF_DIMS(2, 2, 3)), NF_DIMS(2, 0, -2));
    assert_shape(permuted, 3, 2, 2);
    assert_values(c, permuted, 0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11);
    assert_values(c, nf_expand(c, nf_slice(c, x, 1, 1, 2, 1), NF_DIMS(2, -1, 2)), 1, 1, 4, 4, 1, 1, 4, 4);
    assert_values(c, nf_slice(c, row, 0, 1, 5, 2), 1, 3);
    assert_values(c, nf_slice(c, row, 0, -2, 100, 1), 3, 4);
    assert_values(c, nf_slice(c, row, -1, INT64_MIN, -2, 1), 0, 1, 2);
    assert_values(c, nf_slice(c, x, 0, 1, INT64_MAX, INT64_MAX), 3, 4, 5);
    assert_shape(nf_slice(c, row, 0, 4, 2, 1), 0);
    assert_shape(nf_slice(c, row, 0, 9, 12, 1), 0);
}

/* Every bit pattern but NaN's payload survives the trip through f32, and halfway cases round to even. */
static void half_casts_round_to_nearest_even(void **state) {
    nf_ctx *c = *state;
    enum { PATTERNS = 1 << 16 };
    static uint16_t patterns[PATTERNS];
    static double exact[PATTERNS], halfway[PATTERNS], rounded[PATTERNS];
    for (int i = 0; i < PATTERNS; i++)
        patterns[i] = (uint16_t)i;
    for (nf_dtype half = NF_F16; half <= NF_BF16; half++) {
        for (int i = 0; i < PATTERNS; i++) {
            exact[i] = load_number(half, patterns, i);
            halfway[i] = (exact[i] + load_number(half, patterns, (i + 1) % PATTERNS)) / 2;
            rounded[i] = round_to(half, halfway[i]);
        }
        nf_tensor *all = nf_from_host(c, half, NF_DIMS(PATTERNS), patterns, sizeof patterns);
        assert_array(c, nf_cast(c, all, NF_F32), exact, PATTERNS, 0);
        assert_array(c, nf_cast(c, vector_of(c, NF_F32, exact, PATTERNS), half), exact, PATTERNS, 0);
        assert_array(c, nf_cast(c, vector_of(c, NF_F32, halfway, PATTERNS), half), rounded, PATTERNS, 0);
    }
    assert_values(c, nf_cast(c, vector_of(c, NF_F32, VALUES(65519, 65520, -1e9)), NF_F16), 65504, INFINITY, -INFINITY);
}

static void casts_to_integers_truncate(void **state) {
    nf_ctx *c = *state;
    nf_tensor *x = vector_of(c, NF_F32, VALUES(2.9, -2.9, NAN, 0.5, 0, 257));
    assert_values(c, nf_cast(c, x, NF_I32), 2, -2, 0, 0, 0, 257);
    assert_values(c, nf_cast(c, x, NF_U8), 2, 254, 0, 0, 0, 1);
    assert_values(c, nf_cast(c, x, NF_BOOL), 1, 1, 1, 1, 0, 1);
    assert_values(c, nf_cast(c, vector_of(c, NF_F32, VALUES(1e30, -INFINITY)), NF_I64), 0x1p63, -0x1p63);
    assert_values(c, nf_cast(c, vector_of(c, NF_I32, VALUES(256, 0, -1)), NF_BOOL), 1, 0, 1);
}

static void slices_and_transposes_are_writable(void **state) {
    nf_ctx *c = *state;
    nf_tensor *x = counting(c, NF_F32, NF_DIMS(2, 3)), *copy = nf_clone(c, x);
    nf_assign(c, nf_slice(c, x, 1, 0, 3, 2), nf_full(c, NF_F32, NF_SCALAR, 9));
    assert_values(c, x, 9, 1, 9, 9, 4, 9);
    const float columns[] = {1, 2, 3, 4, 5, 6};
    nf_write(c, nf_transpose(c, x, 0, 1), columns, sizeof columns);
    assert_values(c, x, 1, 3, 5, 2, 4, 6);
    nf_assign(c, nf_detach(c, x), vector_of(c, NF_F32, VALUES(7, 8, 9)));
    assert_values(c, x, 7, 8, 9, 7, 8, 9);
    assert_values(c, copy, 0, 1, 2, 3, 4, 5);
}

static void what_may_have_been_copied_is_read_only(void **state) {
    nf_ctx *c = *state;
    nf_tensor *x = counting(c, NF_F32, NF_DIMS(2, 2)), *turned = nf_transpose(c, x, 0, 1);
    nf_tensor *zeros = nf_full(c, NF_F32, NF_DIMS(2, 2), 0), *indices = counting(c, NF_I32, NF_DIMS(2));
    nf_tensor *const frozen[] = {
        nf_reshape(c, x, NF_DIMS(2, 2)),
        nf_reshape(c, nf_reshape(c, turned, NF_DIMS(4)), NF_DIMS(2, 2)),
        nf_transpose(c, nf_reshape(c, x, NF_DIMS(2, 2)), 0, 1),
        nf_detach(c, nf_reshape(c, x, NF_DIMS(2, 2))),
        nf_contiguous(c, x),
        nf_contiguous(c, turned),
        nf_cast(c, x, NF_F32),
        nf_expand(c, x, NF_DIMS(2, 2)),
    };
    const float host[4] = {0};
    for (int i = 0; i < NFI_COUNT(frozen); i++) {
        assert_error(c, nf_assign(c, frozen[i], zeros), NF_ERR_READ_ONLY, "assign");
        assert_error(c, nf_write(c, frozen[i], host, sizeof host), NF_ERR_READ_ONLY, "write");
        assert_error(c, nf_assign_at(c, frozen[i], 0, indices, zeros), NF_ERR_READ_ONLY, "assign_at");
        assert_int_equal(nf_assign(c, nf_clone(c, frozen[i]), zeros), NF_OK);
    }
    assert_values(c, x, 0, 1, 2, 3);
}

static void a_writable_reshape_is_a_view_or_a_copy(void **state) {
    nf_ctx *c = *state;
    nf_tensor *x = counting(c, NF_F32, NF_DIMS(2, 2)), *values = vector_of(c, NF_F32, VALUES(4, 5, 6, 7));
    nf_tensor *copy = nf_reshape_writable(c, nf_transpose(c, x, 0, 1), NF_DIMS(-1));
    assert_values(c, copy, 0, 2, 1, 3);
    assert_int_equal(nf_assign(c, copy, values), NF_OK);
    assert_values(c, x, 0, 1, 2, 3);
    nf_assign(c, nf_reshape_writable(c, x, NF_DIMS(-1)), values);
    assert_values(c, x, 4, 5, 6, 7);
    nf_tensor *frozen = nf_reshape_writable(c, nf_contiguous(c, x), NF_DIMS(-1));
    assert_error(c, nf_assign(c, frozen, values), NF_ERR_READ_ONLY, "assign");
}

static void assign_at_replaces_chosen_slices(void **state) {
    nf_ctx *c = *state;
    nf_tensor *x = counting(c, NF_F32, NF_DIMS(2, 3)), *indices = vector_of(c, NF_I32, VALUES(2, 0));
    nf_assign_at(c, x, -1, indices, tensor_of(c, NF_F32, NF_DIMS(2, 2), VALUES(10, 11, 12, 13)));
    assert_values(c, x, 11, 1, 10, 13, 4, 12);
    nf_assign_at(c, nf_transpose(c, x, 0, 1), 0, indices, nf_slice(c, nf_transpose(c, x, 0, 1), 0, 0, 3, 2));
    assert_values(c, x, 10, 1, 11, 12, 4, 13);
}

static void a_host_buffer_may_be_reused_at_once(void **state) {
    nf_ctx *c = *state;
    enum { COUNT = 1 << 18, UPLOADS = 24 };
    int32_t *host = allocate(COUNT, sizeof *host);
    nf_tensor *uploaded[UPLOADS];
    for (int upload = 0; upload < UPLOADS; upload++) {
        for (int i = 0; i < COUNT; i++)
            host[i] = upload;
        uploaded[upload] = nf_from_host(c, NF_I32, NF_DIMS(COUNT), host, COUNT * sizeof *host);
    }
    free(host);
    for (int upload = 0; upload < UPLOADS; upload++)
        assert_values(c, nf_sum(c, uploaded[upload], NF_ALL_AXES, 0), upload * COUNT);
}

static void tensors_cross_devices_only_when_asked(void **state) {
    nf_ctx *c = *state, *host = nf_ctx_new("cpu");
    nf_tensor *x = nf_transpose(host, counting(host, NF_BF16, NF_DIMS(2, 3)), 0, 1), *w = nf_param(host, x);
    nf_tensor *moved = nf_to_device(c, x);
    nf_assign(host, x, nf_full(host, NF_BF16, NF_SCALAR, 0));
    assert_string_equal(nf_tensor_device(moved), nf_ctx_device(c));
    assert_values(host, nf_to_device(host, nf_slice(c, moved, 0, 1, 3, 1)), 1, 4, 2, 5);
    if (on_gpu()) {
        assert_error(c, nf_add(c, moved, x), NF_ERR_DEVICE, "cpu");
        assert_error(c, nf_assign(c, moved, x), NF_ERR_DEVICE, "cpu");
        assert_error(host, nf_relu(host, moved), NF_ERR_DEVICE, "cuda:0");
        assert_error(c, nf_to_device(c, w), NF_ERR_AUTOGRAD, "to_device");
    }
    nf_set_grad_enabled(c, 0);
    assert_values(c, nf_to_device(c, w), 0, 3, 1, 4, 2, 5);
    nf_ctx_free(host);
}

/* 1 + 2^-16 is 1 in TF32, so a product with it says which format was used. */
static void tf32_is_opt_in(void **state) {
    nf_ctx *c = *state;
    nf_tensor *a = nf_full(c, NF_F32, NF_DIMS(256, 256), 1 + 0x1p-16), *b = nf_full(c, NF_F32, NF_DIMS(256, 256), 1);
    assert_values(c, nf_max(c, nf_matmul(c, a, b), NF_ALL_AXES, 0), 256 + 0x1p-8);
    assert_int_equal(nf_set_tf32(c, NF_TF32_ALL), NF_TF32_OFF);
    assert_near(c, nf_max(c, nf_matmul(c, a, b), NF_ALL_AXES, 0), 0x1p-8, 256);
    assert_int_equal(nf_set_tf32(c, NF_TF32_CONV), NF_TF32_ALL);
    assert_int_equal(nf_set_tf32(c, 3), NF_TF32_CONV);
    assert_int_equal(nf_check(c), NF_ERR_ARGUMENT);
    nf_clear_error(c);
    assert_int_equal(nf_set_tf32(c, 0), NF_TF32_CONV);
    assert_values(c, nf_max(c, nf_matmul(c, a, b), NF_ALL_AXES, 0), 256 + 0x1p-8);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(dtypes_have_names_and_sizes),
        DEVICE_TEST(queries_describe_a_view),
        DEVICE_TEST(every_dtype_is_made_written_and_read),
        DEVICE_TEST(ranges_stop_before_their_end),
        DEVICE_TEST(integers_keep_all_their_bits),
        DEVICE_TEST(views_show_the_right_elements),
        DEVICE_TEST(half_casts_round_to_nearest_even),
        DEVICE_TEST(casts_to_integers_truncate),
        DEVICE_TEST(slices_and_transposes_are_writable),
        DEVICE_TEST(what_may_have_been_copied_is_read_only),
        DEVICE_TEST(assign_at_replaces_chosen_slices),
        DEVICE_TEST(a_host_buffer_may_be_reused_at_once),
        DEVICE_TEST(tensors_cross_devices_only_when_asked),
        DEVICE_TEST(tf32_is_opt_in),
        DEVICE_TEST(a_writable_reshape_is_a_view_or_a_copy),
    };
    return RUN_ON_DEVICE(argc, argv, tests);
}
