/* Spelled-out attention, norms with their neighbours, unused rows, overlap and memory. */
#include "graph/graph.h"
#include "support/twins.h"

#include <math.h>
#include <stdlib.h>

enum { BATCH = 2, LENGTH = 24, HEADS = 2, HEAD = 16, WIDTH = HEADS * HEAD };

static const twin_options in_bf16 = {.precision = NF_BF16, .autocast = NF_BF16}, in_f32 = {.precision = NF_F32};

static nf_tensor *linear(nf_ctx *c, twin *t, nf_tensor *x, int64_t width) {
    return nf_linear(c, x, twin_param(t, NF_F32, 0.125, NF_DIMS(width, nf_dim(x, -1))), NULL);
}

static nf_tensor *vector(twin *t, int64_t length) {
    return twin_param(t, NF_F32, 1, &length, 1);
}

static void train_on(nf_ctx *c, twin *t, nf_tensor *y) {
    int64_t dims[NF_MAX_DIMS];
    nf_tensor *weights = twin_input(t, NF_F32, dims, nf_shape(y, dims, NF_MAX_DIMS));
    twin_zero_grad(t);
    nf_backward(c, twin_hold(t, nf_mean(c, nf_mul(c, y, weights), NF_ALL_AXES, 0)),
                nf_full(c, twin_dtype(t, NF_F32), NF_SCALAR, 256), 0);
}

/* ---- Attention ---- */

typedef enum { CAUSAL, CAUSAL_SUM, NEARLY_CAUSAL, PADDING, LEARNED_BIAS, HELD_WEIGHTS, DROPOUT, VARIANTS } variant;

static nf_tensor *apply_mask(nf_ctx *c, twin *t, nf_tensor *scores, variant v) {
    nf_tensor *ones = nf_ones(c, NF_BOOL, NF_DIMS(LENGTH, LENGTH));
    switch (v) {
    case CAUSAL:
    case NEARLY_CAUSAL:
        return nf_masked_fill(c, scores, nf_triu(c, ones, v == CAUSAL ? 1 : 2), -INFINITY);
    case CAUSAL_SUM:
        return nf_add(c, scores, nf_triu(c, nf_full(c, twin_dtype(t, NF_F32), NF_DIMS(LENGTH, LENGTH), -INFINITY), 1));
    case PADDING: /* some queries see no key */
        return nf_masked_fill(c, scores, nf_gt_scalar(c, twin_indices(t, LENGTH, NF_DIMS(LENGTH, LENGTH)), 1), -1e9);
    case LEARNED_BIAS:
        return nf_add(c, scores, twin_param(t, NF_F32, 1, NF_DIMS(HEADS, LENGTH, LENGTH)));
    default:
        return scores;
    }
}

static void attention_step(nf_ctx *c, twin *t, const void *argument) {
    const variant v = *(const variant *)argument;
    nf_tensor *qkv[3], *x = twin_param(t, NF_F32, 1, NF_DIMS(BATCH, LENGTH, WIDTH));
    nf_split(c, linear(c, t, x, 3 * WIDTH), -1, NF_DIMS(WIDTH, WIDTH, WIDTH), qkv);
    for (int i = 0; i < 3; i++)
        qkv[i] = nf_transpose(c, nf_reshape(c, qkv[i], NF_DIMS(BATCH, LENGTH, HEADS, HEAD)), 1, 2);
    nf_tensor *scores = nf_div_scalar(c, nf_matmul(c, qkv[0], nf_transpose(c, qkv[1], 2, 3)), 4);
    nf_tensor *weights = nf_softmax(c, apply_mask(c, t, scores, v), -1);
    weights = v == HELD_WEIGHTS ? twin_hold(t, weights) : v == DROPOUT ? nf_dropout(c, weights, 0.25) : weights;
    nf_tensor *mixed = nf_transpose(c, nf_matmul(c, weights, qkv[2]), 1, 2);
    train_on(c, t, linear(c, t, nf_reshape(c, mixed, NF_DIMS(BATCH, LENGTH, WIDTH)), WIDTH));
}

static int causal_calls;

static void count_causal(const nfi_call *call) {
    if (call->op == NFI_OP_ATTENTION || call->op == NFI_OP_ATTENTION_BACKWARD)
        causal_calls += call->attrs.attention.causal && !call->in[NFI_ATTENTION_MASK];
}

static void spelled_out_attention_is_one_call_each_way(void **state) {
    (void)state;
    twin_options options = in_bf16;
    options.inspect = count_causal;
    for (variant v = 0; v < VARIANTS; v++) {
        causal_calls = 0;
        const twin_census census = check_compiled(attention_step, &v, options);
        assert_int_equal(census.of[NFI_OP_ATTENTION], v < LEARNED_BIAS);
        assert_int_equal(census.of[NFI_OP_ATTENTION_BACKWARD], v < LEARNED_BIAS);
        assert_int_equal(causal_calls, v < NEARLY_CAUSAL ? 2 : 0);
        if (v == CAUSAL) /* the cast of x, six products, attention, and the loss both ways */
            assert_in_range(census.calls, 0, 12);
    }
}

static void grouped_step(nf_ctx *c, twin *t, const void *spelled) {
    enum { GROUP = 3 };
    nf_tensor *qkv[3], *x = twin_param(t, NF_F32, 1, NF_DIMS(BATCH, LENGTH, WIDTH));
    for (int i = 0; i < 3; i++) {
        qkv[i] = nf_reshape(c, linear(c, t, x, i ? WIDTH : GROUP * WIDTH), NF_DIMS(BATCH, LENGTH, -1, HEAD));
        qkv[i] = nf_transpose(c, qkv[i], 1, 2);
        if (i > 0)
            qkv[i] = nf_reshape(c, nf_expand(c, nf_unsqueeze(c, qkv[i], 2), NF_DIMS(BATCH, HEADS, GROUP, LENGTH, HEAD)),
                                NF_DIMS(BATCH, GROUP * HEADS, LENGTH, HEAD));
    }
    if (!*(const bool *)spelled) {
        train_on(c, t, nf_attention(c, qkv[0], qkv[1], qkv[2], NULL));
        return;
    }
    nf_tensor *scores = nf_div_scalar(c, nf_matmul(c, qkv[0], nf_transpose(c, qkv[1], 2, 3)), 4);
    train_on(c, t, nf_matmul(c, nf_softmax(c, scores, -1), qkv[2]));
}

static void require_shared_heads(const nfi_call *call) {
    if (call->op == NFI_OP_ATTENTION || call->op == NFI_OP_ATTENTION_BACKWARD)
        assert_int_equal(call->in[NFI_ATTENTION_K]->dims[1], HEADS);
}

static void keys_are_not_copied_for_each_head_of_a_group(void **state) {
    (void)state;
    twin_options options = in_bf16;
    options.inspect = require_shared_heads;
    for (int spelled = 0; spelled < 2; spelled++)
        assert_int_equal(check_compiled(grouped_step, &(bool){spelled}, options).of[NFI_OP_ATTENTION_BACKWARD], 1);
}

/* ---- Norms ---- */

static void post_norm_step(nf_ctx *c, twin *t, const void *argument) {
    (void)argument;
    nf_tensor *x = twin_param(t, NF_F32, 1, NF_DIMS(BATCH, LENGTH, WIDTH));
    for (int i = 0; i < 3; i++) {
        nf_tensor *sum = nf_add(c, x, nf_dropout(c, linear(c, t, x, WIDTH), 0.25)), *weight = vector(t, WIDTH);
        x = nf_layer_norm(c, sum, weight, vector(t, WIDTH), 1e-5);
    }
    train_on(c, t, x);
}

static void a_norm_fuses_with_a_dropout_and_a_cast(void **state) {
    (void)state;
    const twin_census census = check_compiled(post_norm_step, NULL, in_bf16);
    assert_int_equal(census.of[NFI_OP_DROPOUT] + census.of[NFI_OP_ADD_NORM] + census.of[NFI_OP_NORM_BACKWARD], 0);
    assert_in_range(census.of[NFI_OP_FUSED], 5, 9);
    assert_int_equal(census.of[NFI_OP_RANDOM_KEY], 1);
}

static void tall_residual(nf_ctx *c, twin *t, const void *argument) {
    (void)argument;
    nf_set_grad_enabled(c, 0);
    nf_tensor *x = twin_input(t, NF_F32, NF_DIMS(4096, 16));
    twin_hold(t, nf_layer_norm(c, twin_hold(t, nf_add(c, x, linear(c, t, x, 16))), NULL, NULL, 1e-5));
}

/* Not every card takes epilogues. */
static void a_residual_of_many_rows_joins_its_product(void **state) {
    (void)state;
    const twin_census census = check_compiled(tall_residual, NULL, in_bf16);
    assert_int_equal(census.epilogues + census.of[NFI_OP_ADD_NORM], 1);
    assert_true(census.epilogues == 1 || on_gpu());
}

static void extreme_norm(nf_ctx *c, twin *t, const void *argument) {
    const double *form = argument;
    nf_tensor *x = twin_input(t, NF_F32, NF_DIMS(LENGTH, WIDTH));
    x = nf_cast(c, nf_cast(c, nf_add_scalar(c, nf_mul_scalar(c, x, form[0]), form[1]), NF_F32), twin_dtype(t, NF_F32));
    twin_hold(t, nf_tanh(c, nf_layer_norm(c, x, NULL, NULL, 1e-5)));
}

static void a_fused_norm_takes_huge_and_offset_rows(void **state) {
    (void)state;
    const double forms[][2] = {{0x1p100, 0}, {1, 0x1p20}, {0, 3}, {0, 0x1.8p127}, {0x1p124, 0}};
    for (int i = 0; i < 5; i++)
        assert_int_equal(check_compiled(extreme_norm, forms[i], in_f32).of[NFI_OP_NORM], 0);
}

static nf_tensor *convolve(nf_ctx *c, twin *t, nf_tensor *x) {
    return nf_conv2d(c, x, twin_param(t, NF_F32, 0.125, NF_DIMS(8, 8, 3, 3)), NULL, NULL);
}

static void group_norm_step(nf_ctx *c, twin *t, const void *argument) {
    (void)argument;
    nf_tensor *x = convolve(c, t, twin_input(t, NF_F32, NF_DIMS(BATCH, 8, 9, 9))), *weight = vector(t, 8);
    train_on(c, t, convolve(c, t, nf_silu(c, nf_group_norm(c, x, 2, weight, vector(t, 8), 1e-5))));
}

static void require_silu(const nfi_call *call) {
    if (call->op == NFI_OP_CHANNEL_NORM || call->op == NFI_OP_CHANNEL_NORM_BACKWARD)
        assert_true(call->attrs.channel_norm.silu && call->in[0]->dtype == call->out[0]->dtype);
}

static void a_group_norm_takes_its_silu_and_cast_along(void **state) {
    (void)state;
    for (int i = 0; i < 2; i++) {
        twin_options options = i ? in_bf16 : in_f32;
        options.inspect = require_silu;
        assert_int_equal(check_compiled(group_norm_step, NULL, options).of[NFI_OP_CHANNEL_NORM_BACKWARD], 1);
    }
}

static void stem_step(nf_ctx *c, twin *t, const void *argument) {
    (void)argument;
    nf_tensor *x = nf_permute(c, twin_param(t, NF_F32, 1, NF_DIMS(BATCH, 9, 9, 8)), NF_DIMS(0, 3, 1, 2));
    nf_tensor *weight = vector(t, 8), *y = nf_batch_norm(c, x, weight, vector(t, 8), 1e-5, NULL);
    train_on(c, t, nf_max_pool2d(c, nf_relu(c, y), 3, 3, NULL, NULL));
}

static void a_batch_norm_takes_its_pooling_along(void **state) {
    (void)state;
    const twin_census census = check_compiled(stem_step, NULL, in_f32);
    assert_int_equal(census.of[NFI_OP_POOLED_NORM], 1);
    assert_int_equal(census.of[NFI_OP_POOLED_NORM_BACKWARD], 1);
}

/* ---- Unused rows ---- */

static void last_token(nf_ctx *c, twin *t, const void *argument) {
    (void)argument;
    nf_set_grad_enabled(c, 0);
    nf_tensor *x = twin_input(t, NF_F32, NF_DIMS(BATCH, LENGTH, WIDTH));
    nf_tensor *h = nf_gelu(c, linear(c, t, nf_layer_norm(c, x, NULL, NULL, 1e-5), 4 * WIDTH), NF_GELU_TANH);
    x = nf_add(c, x, linear(c, t, h, WIDTH));
    twin_hold(t, linear(c, t, nf_slice(c, x, 1, LENGTH - 1, LENGTH, 1), 8));
}

static void only_the_rows_that_are_used_are_computed(void **state) {
    (void)state;
    assert_in_range(check_compiled(last_token, NULL, in_f32).bytes, 1, BATCH * 8 * WIDTH * sizeof(float));
}

/* ---- Plain tensors as weights ---- */

static void siblings_of_plain_weights(nf_ctx *c, twin *t, const void *argument) {
    (void)argument;
    nf_tensor *x = twin_input(t, NF_F32, NF_DIMS(4, WIDTH)), *y[2];
    for (int i = 0; i < 2; i++)
        y[i] = nf_linear(c, x, twin_input(t, NF_F32, NF_DIMS(8, WIDTH)), NULL);
    twin_hold(t, nf_mul(c, y[0], y[1]));
}

static void plain_weights_are_packed_again_when_they_change(void **state) {
    (void)state;
    const twin_census census = check_compiled(siblings_of_plain_weights, NULL, in_f32);
    assert_true(census.of[NFI_OP_MATMUL] == 1 && census.hoisted > 0);
}

/* A frozen layer with an adapter, before a gate. There are rows enough to merge weights that change. */
static void adapted_gate(nf_ctx *c, twin *t, const void *argument) {
    (void)argument;
    nf_tensor *x = twin_input(t, NF_BF16, NF_DIMS(2048, 8)), *halves[2] = {0};
    nf_tensor *y = nf_linear(c, x, twin_input(t, NF_BF16, NF_DIMS(16, 8)), NULL);
    nf_tensor *change = linear(c, t, linear(c, t, x, 8), 16);
    nf_split(c, nf_add(c, y, change), -1, NULL, 2, halves);
    twin_hold(t, nf_swiglu(c, halves[0], halves[1]));
    train_on(c, t, halves[0]);
    twin_step(t);
}

static void an_adapter_is_added_in_an_epilogue(void **state) {
    (void)state;
    const twin_census census = check_compiled(adapted_gate, NULL, in_bf16);
    assert_int_equal(census.of[NFI_OP_MATMUL], 4); /* the three layers, and one gradient of an input */
    assert_int_equal(census.epilogues, check_compiled(tall_residual, NULL, in_bf16).epilogues); /* 1 if the card can */
}

/* ---- Overlap and memory ---- */

enum { LAYERS = 8, WIDE = 64, ROWS = 128 };

static void mlp_step(nf_ctx *c, twin *t, const void *argument) {
    (void)argument;
    nf_tensor *x = twin_input(t, NF_F32, NF_DIMS(ROWS, WIDE));
    for (int i = 0; i < LAYERS; i++)
        x = nf_tanh(c, linear(c, t, x, WIDE));
    train_on(c, t, x);
    twin_step(t);
}

/* Each activation is as large as two gradients. */
static void gradients_run_aside_and_lend_their_memory(void **state) {
    (void)state;
    const twin_census census = check_compiled(mlp_step, NULL, in_f32);
    assert_in_range(census.aside, LAYERS / 2, 2 * LAYERS);
    assert_in_range(census.bytes, 1, (LAYERS - 1) * ROWS * WIDE * sizeof(float));
}

static void deterministic_launches_give_the_same_bits(void **state) {
    nf_ctx *c = *state;
    nf_set_deterministic(c, 1);
    nf_tensor *x = nf_normal(c, NF_F32, NF_DIMS(4096, WIDE), 0, 1), *params[2];
    params[0] = nf_param(c, nf_normal(c, NF_F32, NF_DIMS(WIDE, WIDE), 0, 0.125));
    params[1] = nf_param(c, nf_normal(c, NF_F32, NF_DIMS(WIDE), 0, 1));
    nf_tensor *first[2] = {0};
    for (int round = 0; round < 3; round++) {
        nf_capture_begin(c, 0);
        const nf_scope scope = nf_scope_begin(c);
        nf_set_autocast(c, NF_BF16);
        nf_tensor *y = x;
        for (int i = 0; i < 2; i++)
            nf_zero_grad(c, params[i]);
        for (int i = 0; i < 3; i++)
            y = nf_tanh(c, nf_layer_norm(c, nf_linear(c, y, params[0], params[1]), params[1], NULL, 1e-5));
        nf_backward(c, nf_sum(c, y, NF_ALL_AXES, 0), NULL, 0);
        nf_set_autocast(c, 0);
        nf_scope_end(c, scope, NULL);
        nf_graph *graph = nf_capture_end(c);
        nf_graph_launch(c, graph);
        nf_graph_free(graph);
        for (int i = 0; i < 2; i++) {
            nf_tensor *gradient = nf_grad(c, params[i]);
            first[i] = first[i] ? first[i] : nf_clone(c, gradient);
            assert_values(c, nf_max(c, nf_abs(c, nf_sub(c, gradient, first[i])), NF_ALL_AXES, 0), 0);
        }
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(gradients_run_aside_and_lend_their_memory),
        DEVICE_TEST(a_norm_fuses_with_a_dropout_and_a_cast),
        DEVICE_TEST(a_group_norm_takes_its_silu_and_cast_along),
        DEVICE_TEST(a_batch_norm_takes_its_pooling_along),
        DEVICE_TEST(a_residual_of_many_rows_joins_its_product),
        DEVICE_TEST(a_fused_norm_takes_huge_and_offset_rows),
        DEVICE_TEST(only_the_rows_that_are_used_are_computed),
        DEVICE_TEST(plain_weights_are_packed_again_when_they_change),
        DEVICE_TEST(an_adapter_is_added_in_an_epilogue),
        DEVICE_TEST(spelled_out_attention_is_one_call_each_way),
        DEVICE_TEST(keys_are_not_copied_for_each_head_of_a_group),
        DEVICE_TEST(deterministic_launches_give_the_same_bits),
    };
    return RUN_ON_DEVICE(argc, argv, tests);
}
