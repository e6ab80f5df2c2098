/* Products with quantised weights, against the CPU's in f64. The cases choose among a GPU's kernels by their rows,
 * groups and widths. */
#include "graph/graph.h"
#include "support/testing.h"

#include <math.h>
#include <string.h>

enum { INT4 = NF_QUANT_INT4, INT8 = NF_QUANT_INT8, FP8 = NF_QUANT_FP8 };

typedef struct {
    nf_quant_format format;
    nf_dtype scale_dtype;
    int asymmetric, group_size;
    nf_dtype dtype;
    int rows, out, in;
    nf_fused_norm norm;
    nf_activation activation;
} product;

/* Each on its own device. */
typedef struct {
    nf_ctx *c, *cpu;
    nf_qweight *weight;
    nf_tensor *matrix; /* in f64 */
} operands;

/* Scales differ widely between rows and along them, so that one from the wrong place shows. */
static operands operands_of(nf_ctx *c, const product *p) {
    nf_ctx *cpu = nf_ctx_new("cpu");
    nf_tensor *heights = nf_uniform(cpu, NF_F32, NF_DIMS(p->out, 1), 0.01, 0.04);
    nf_tensor *waves = nf_exp(cpu, nf_sin(cpu, nf_div_scalar(cpu, nf_arange(cpu, NF_F32, 0, p->in, 1), 50)));
    nf_tensor *matrix =
        nf_mul(cpu, nf_mul(cpu, nf_normal(cpu, NF_F32, NF_DIMS(p->out, p->in), 0.3, 1), heights), waves);
    const nf_quant_opts opts = {sizeof opts, p->format, p->scale_dtype, p->asymmetric, p->group_size, 0};
    nf_qweight *reference = nf_quantize(cpu, matrix, &opts);
    const operands o = {c, cpu, nf_quantize(c, nf_to_device(c, matrix), &opts), nf_dequantize(cpu, reference, NF_F64)};
    assert_same(c, nf_dequantize(c, o.weight, p->dtype), cpu, nf_dequantize(cpu, reference, p->dtype), 0);
    nf_qweight_free(reference);
    return o;
}

static void free_operands(const operands *o) {
    nf_qweight_free(o->weight);
    nf_ctx_free(o->cpu);
}

static nf_tensor *wide(const operands *o, nf_tensor *t) {
    return t ? nf_cast(o->cpu, nf_to_device(o->cpu, nf_detach(o->c, t)), NF_F64) : NULL;
}

/* Each rounding to the dtype may cost half a step of the largest result. */
static void assert_close(const operands *o, const product *p, nf_tensor *ours, nf_tensor *exact, int roundings) {
    const double step = p->dtype == NF_BF16 ? 0x1p-8 : p->dtype == NF_F16 ? 0x1p-11 : 0;
    const double largest = scalar_of(o->cpu, nf_max(o->cpu, nf_abs(o->cpu, exact), NF_ALL_AXES, 0));
    const double error =
        scalar_of(o->cpu, nf_max(o->cpu, nf_abs(o->cpu, nf_sub(o->cpu, wide(o, ours), exact)), NF_ALL_AXES, 0));
    assert_int_equal(nf_tensor_dtype(ours), p->dtype);
    if (!(error <= (roundings * step + 1e-5) * largest))
        fail_msg("%d rows of %s by [%d, %d] in groups of %d are off by %g in %g", p->rows, nf_dtype_name(p->dtype),
                 p->out, p->in, p->group_size, error, largest);
}

static nf_tensor *drawn(const operands *o, const product *p, const int64_t *dims, int ndim) {
    return nf_to_device(o->c, nf_normal(o->cpu, p->dtype, dims, ndim, 0.5, 1));
}

/* A graph's kernels fetch their weights early, so each product runs in one too. */
static void check_forward(nf_ctx *c, const product *p, int roundings) {
    const operands o = operands_of(c, p);
    const int width = p->activation == NF_ACTIVATION_SWIGLU ? p->out / 2 : p->out;
    nf_tensor *x = drawn(&o, p, NF_DIMS(p->rows, p->in));
    nf_tensor *bias = p->rows % 2 ? drawn(&o, p, NF_DIMS(p->out)) : NULL;
    const nf_fused_linear_opts opts = {
        .size = sizeof opts,
        .norm = p->norm,
        .activation = p->activation,
        .norm_weight = p->norm ? drawn(&o, p, NF_DIMS(p->in)) : NULL,
        .norm_bias = p->norm == NF_FUSED_LAYER_NORM ? drawn(&o, p, NF_DIMS(p->in)) : NULL,
        .residual = p->norm ? drawn(&o, p, NF_DIMS(p->rows, width)) : NULL,
    };
    nf_fused_linear_opts exact = opts;
    exact.norm_weight = wide(&o, opts.norm_weight);
    exact.norm_bias = wide(&o, opts.norm_bias);
    exact.residual = wide(&o, opts.residual);
    nf_tensor *y = nf_quant_fused_linear(c, x, o.weight, bias, &opts);
    assert_close(&o, p, y, nf_fused_linear(o.cpu, wide(&o, x), o.matrix, wide(&o, bias), &exact), roundings);

    nf_capture_begin(c, NF_CAPTURE_EXACT);
    nf_tensor *again =
        p->norm ? nf_quant_fused_linear(c, x, o.weight, bias, &opts) : nf_quant_linear(c, x, o.weight, bias);
    nf_graph *graph = nf_capture_end(c);
    nf_graph_launch(c, graph);
    assert_same(c, again, c, y, 0);
    nf_graph_free(graph);
    free_operands(&o);
}

static void check_all(nf_ctx *c, const product *list, int count, int roundings) {
    for (int i = 0; i < count; i++)
        check_forward(c, &list[i], roundings);
}

/* clang-format off */
static void a_few_rows(void **state) {
    const product list[] = {
        {INT4, NF_BF16, 0, 128, NF_BF16, 1,  72, 4096, 0, 0},
        {INT4, NF_F16,  1, 64,  NF_F16,  2,  37, 960,  0, 0},
        {INT4, NF_F32,  1, 32,  NF_BF16, 1,  5,  8200, 0, 0},
        {INT4, NF_F16,  1, 16,  NF_BF16, 3,  1,  208,  0, 0},
        {INT8, NF_F32,  0, 0,   NF_BF16, 1,  9001, 48, 0, 0},
        {INT8, NF_F16,  1, 32,  NF_F16,  4,  18, 1024, 0, 0},
        {FP8,  NF_F32,  0, 128, NF_BF16, 2,  40, 1200, 0, 0},
        {INT4, NF_F32,  1, 128, NF_F32,  1,  33, 1056, 0, 0},
    };
    check_all(*state, list, NFI_COUNT(list), 1);
}

/* The normalised x is rounded too, and a gate multiplies two results. */
static void a_few_rows_with_a_norm_a_gate_and_a_residual(void **state) {
    const product list[] = {
        {INT4, NF_BF16, 1, 32, NF_BF16, 1, 40000, 64, NF_FUSED_RMS_NORM,   NF_ACTIVATION_SWIGLU},
        {INT8, NF_BF16, 0, 0,  NF_F16,  2, 70,  2048, NF_FUSED_LAYER_NORM, NF_ACTIVATION_SWIGLU},
        {INT4, NF_BF16, 0, 64, NF_BF16, 3, 70,  256,  NF_FUSED_RMS_NORM,   NF_ACTIVATION_GELU_ERF},
        {FP8,  NF_F32,  0, 24, NF_F32,  3, 19,  200,  NF_FUSED_LAYER_NORM, NF_ACTIVATION_GELU_TANH},
    };
    check_all(*state, list, NFI_COUNT(list), 3);
}

/* Without tensor cores for the dtype, the weight is rounded to it. */
static void more_rows(void **state) {
    const product list[] = {
        {INT4, NF_BF16, 0, 128, NF_BF16, 16,  256, 4096, 0, 0},
        {INT4, NF_F16,  1, 32,  NF_F16,  5,   131, 1184, 0, 0},
        {INT4, NF_F32,  1, 192, NF_BF16, 71,  260, 1600, 0, 0},
        {INT8, NF_F32,  0, 0,   NF_BF16, 33,  67,  2064, 0, 0},
        {INT8, NF_F16,  1, 256, NF_F16,  24,  12,  784,  0, 0},
        {INT8, NF_F32,  0, 0,   NF_F16,  64,  128, 1024, 0, 0},
        {FP8,  NF_F32,  0, 128, NF_BF16, 122, 136, 384,  0, 0},
    };
    check_all(*state, list, NFI_COUNT(list), 2);
}

/* With tiles enough to fill a GPU the columns are not split, so a block goes round its ring of stages, and Hopper has
 * larger blocks. A CPU takes the same path in each case. */
static void many_tiles(void **state) {
    const product list[] = {
        {INT4, NF_BF16, 1, 64, NF_BF16, 449, 2310, 1344, 0, 0},
        {FP8,  NF_F32,  0, 0,  NF_F16,  100, 8710, 528,  0, 0},
        {INT4, NF_F16,  1, 32, NF_F16,  20,  25400, 288, 0, 0},
        {INT4, NF_F32,  0, 0,  NF_BF16, 13,  17002, 1056, 0, 0},
    };
    check_all(*state, list, on_gpu() ? NFI_COUNT(list) : 1, 2);
}

static void odd_groups_many_rows_and_gradients(void **state) {
    nf_ctx *c = *state;
    const product list[] = {
        {INT4, NF_F32,  1, 7,  NF_F32,  3,    35, 301, 0, 0},
        {INT8, NF_F16,  1, 20, NF_F16,  9,    16, 100, 0, 0},
        {FP8,  NF_BF16, 0, 0,  NF_BF16, 1100, 64, 128, 0, 0},
    };
    /* clang-format on */
    for (const product *p = list; p < list + NFI_COUNT(list); p++) {
        check_forward(c, p, 2);
        const operands o = operands_of(c, p);
        nf_tensor *x = nf_param(c, drawn(&o, p, NF_DIMS(p->rows, p->in))), *dy = drawn(&o, p, NF_DIMS(p->rows, p->out));
        nf_backward(c, nf_quant_linear(c, x, o.weight, NULL), dy, 0);
        assert_close(&o, p, nf_cast(c, nf_grad(c, x), p->dtype), nf_matmul(o.cpu, wide(&o, dy), o.matrix), 2);
        free_operands(&o);
    }
}

static nf_tensor *one_element_on(nf_ctx *c, nf_tensor *matrix) {
    nf_tensor *flat = nf_reshape(c, matrix, NF_DIMS(-1));
    nf_tensor *longer = nf_concat(c, (nf_tensor *[]){nf_slice(c, flat, 0, 0, 1, 1), flat}, 2, 0);
    return nf_reshape(c, nf_slice(c, longer, 0, 1, INT64_MAX, 1), NF_DIMS(nf_dim(matrix, 0), -1));
}

static void operands_may_be_misaligned(void **state) {
    nf_ctx *c = *state;
    for (int rows = 1; rows < 20; rows += 10) {
        const product p = {INT4, NF_F16, 1, 32, NF_F16, rows, 16, 128, 0, 0};
        const operands o = operands_of(c, &p);
        nf_tensor *x = drawn(&o, &p, NF_DIMS(rows, p.in)), *exact = nf_linear(o.cpu, wide(&o, x), o.matrix, NULL);
        assert_close(&o, &p, nf_quant_linear(c, one_element_on(c, x), o.weight, NULL), exact, 2);
        nf_quant_parts parts = {.size = sizeof parts};
        nf_qweight_parts(c, o.weight, &parts);
        nf_tensor **moved[] = {&parts.scales, &parts.zero_points, &parts.values};
        for (int i = 0; i < NFI_COUNT(moved); i++) {
            *moved[i] = one_element_on(c, *moved[i]);
            nf_qweight *weight = nf_qweight_new(c, &parts);
            assert_close(&o, &p, nf_quant_linear(c, x, weight, NULL), exact, 2);
            nf_qweight_free(weight);
        }
        free_operands(&o);
    }
}

/* The kernels work in ranges of their own, so a power of two must pass through them and change no other bit. */
static void x_may_be_huge_or_tiny(void **state) {
    nf_ctx *c = *state;
    for (int i = 0; i < 6; i++) {
        const product p = {NF_QUANT_INT8 + i / 2, NF_BF16, 0, 128, NF_BF16, i % 2 ? 8 : 1, 16, 256, 0, 0};
        const operands o = operands_of(c, &p);
        nf_tensor *x = drawn(&o, &p, NF_DIMS(p.rows, p.in)), *y = nf_quant_linear(c, x, o.weight, NULL);
        for (int exponent = -90; exponent <= 90; exponent += 180)
            assert_same(c, nf_quant_linear(c, nf_mul_scalar(c, x, ldexp(1, exponent)), o.weight, NULL), c,
                        nf_mul_scalar(c, y, ldexp(1, exponent)), 0);
        free_operands(&o);
    }
}

static bool reads_early(const operands *o, nf_tensor *x, nf_tensor *bias) {
    nf_capture_begin(o->c, NF_CAPTURE_EXACT);
    nf_quant_linear(o->c, x, o->weight, bias);
    nf_graph *graph = nf_capture_end(o->c);
    assert_non_null(graph);
    const nfi_call *last = graph->code.calls[graph->code.call_count - 1];
    assert_int_equal(last->op, NFI_OP_QUANT_LINEAR);
    const bool settled = last->attrs.quant.settled;
    nf_graph_free(graph);
    return settled;
}

/* A GPU's kernel may start while the one that makes the copy is still running. */
static void a_bias_that_is_copied_is_not_read_early(void **state) {
    nf_ctx *c = *state;
    const product p = {INT4, NF_BF16, 0, 32, NF_BF16, 1, 16, 64, 0, 0};
    const operands o = operands_of(c, &p);
    nf_tensor *x = drawn(&o, &p, NF_DIMS(1, p.in)), *biases = drawn(&o, &p, NF_DIMS(32));
    nf_tensor *bias = nf_slice(c, biases, 0, 0, 16, 1), *in_f32 = nf_cast(c, bias, NF_F32);
    assert_true(reads_early(&o, x, bias));
    assert_false(reads_early(&o, x, nf_slice(c, biases, 0, 0, 32, 2)));
    nf_set_autocast(c, NF_BF16);
    assert_true(reads_early(&o, x, bias));
    assert_false(reads_early(&o, x, in_f32));
    nf_set_autocast(c, 0);
    free_operands(&o);
}

/* Each row of the weight has one byte throughout, fp8's NaN among them, and x picks one column. The zero points are
 * the extremes, and the results are exact. */
static void every_code_is_read(void **state) {
    nf_ctx *c = *state;
    static uint8_t codes[256][32];
    int8_t zero_points[256];
    for (int i = 0; i < 256; i++) {
        memset(codes[i], i, sizeof codes[i]);
        zero_points[i] = i % 3 ? INT8_MAX : INT8_MIN;
    }
    for (nf_quant_format format = NF_QUANT_INT8; format <= NF_QUANT_FP8; format++) {
        const nf_dtype stored = format == NF_QUANT_INT4 ? NF_U8 : format == NF_QUANT_FP8 ? NF_F8_E4M3 : NF_I8;
        const nf_quant_parts parts = {
            .size = sizeof parts,
            .format = format,
            .rows = 256,
            .columns = format == NF_QUANT_INT4 ? 64 : 32,
            .values = nf_from_host(c, stored, NF_DIMS(256, 32), codes, sizeof codes),
            .scales = nf_full(c, NF_F32, NF_DIMS(256, 1), -2),
            .zero_points = format == NF_QUANT_FP8 ? NULL : nf_from_host(c, NF_I8, NF_DIMS(256, 1), zero_points, 256),
        };
        nf_qweight *weight = nf_qweight_new(c, &parts);
        nf_tensor *columns = nf_transpose(c, nf_dequantize(c, weight, NF_F32), 0, 1);
        for (nf_dtype dtype = NF_F16; dtype <= NF_BF16; dtype++)
            for (int rows = 2; rows <= 8; rows += 6)
                assert_same(c, nf_quant_linear(c, nf_eye(c, dtype, rows, parts.columns), weight, NULL), c,
                            nf_slice(c, columns, 0, 0, rows, 1), 0);
        nf_qweight_free(weight);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(a_few_rows),
        DEVICE_TEST(a_few_rows_with_a_norm_a_gate_and_a_residual),
        DEVICE_TEST(more_rows),
        DEVICE_TEST(many_tiles),
        DEVICE_TEST(odd_groups_many_rows_and_gradients),
        DEVICE_TEST(operands_may_be_misaligned),
        DEVICE_TEST(x_may_be_huge_or_tiny),
        DEVICE_TEST(a_bias_that_is_copied_is_not_read_early),
        DEVICE_TEST(every_code_is_read),
    };
    return RUN_ON_DEVICE(argc, argv, tests);
}
