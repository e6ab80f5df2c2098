/* The CPU's values and gradients, in f64 and f32, against PyTorch's. torch_values.py makes the cases. */
#include "support/testing.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_INPUTS = 5, MAX_OUTPUTS = 2 };

/* One case in one dtype. */
typedef struct {
    char name[64];
    json_t *spec;
    nf_dtype dtype;
    nf_ctx *c;
    uint32_t generator;
    nf_tensor *in[MAX_INPUTS], *out[MAX_OUTPUTS];
} trial;

typedef struct {
    int64_t values[NF_MAX_DIMS];
    int count;
} int_list;

static int_list list_of(const json_t *array) {
    int_list list = {.count = (int)json_array_size(array)};
    assert_in_range(list.count, 0, NF_MAX_DIMS);
    for (int i = 0; i < list.count; i++)
        list.values[i] = json_integer_value(json_array_get(array, (size_t)i));
    return list;
}

static json_t *argument(const trial *t, const char *name) {
    return json_object_get(json_object_get(t->spec, "args"), name);
}

static nf_dtype dtype_named(const json_t *name) {
    nf_dtype dtype = NF_F32;
    while (dtype <= NF_BOOL && strcmp(nf_dtype_name(dtype), json_string_value(name)) != 0)
        dtype++;
    return dtype;
}

/* The case's arguments by name. An absent number is 0. */
#define REAL(name) json_number_value(argument(t, #name))
#define INT(name) ((int)json_integer_value(argument(t, #name)))
#define ITEM(name, index) json_number_value(json_array_get(argument(t, #name), (size_t)(index)))
#define LIST(name) list_of(argument(t, #name)).values, list_of(argument(t, #name)).count

static nf_tensor *reduce(trial *t, nf_tensor *(*op)(nf_ctx *, nf_tensor *, const int64_t *, int, uint32_t)) {
    return argument(t, "axes") ? op(t->c, t->in[0], LIST(axes), INT(keep)) : op(t->c, t->in[0], NF_ALL_AXES, INT(keep));
}

static nf_tensor *attend(trial *t) {
    const nf_attention_opts opts = {
        .size = sizeof opts, .flags = INT(flags), .mask = t->in[3], .kv_lengths = t->in[4], .scale = REAL(scale)};
    return nf_attention(t->c, t->in[0], t->in[1], t->in[2], &opts);
}

static nf_tensor *cross_entropy(trial *t) {
    const nf_cross_entropy_opts opts = {
        .size = sizeof opts, .reduction = INT(reduction), .label_smoothing = REAL(smoothing)};
    return nf_cross_entropy(t->c, t->in[0], t->in[1], &opts);
}

static nf_tensor *train(trial *t) {
    nf_ctx *c = t->c;
    nf_tensor *params[] = {nf_param(c, t->in[2]), nf_param(c, t->in[3])};
    nf_optimizer *optimizer = nf_adamw_new(c, REAL(beta1), REAL(beta2), REAL(eps));
    for (int group = 0; group < NFI_COUNT(params); group++)
        nf_optimizer_add_group(c, optimizer, &params[group], 1, ITEM(rates, group), ITEM(decays, group));
    for (int step = 1; step <= INT(steps); step++) {
        nf_optimizer_zero_grad(c, optimizer);
        nf_backward(c, nf_cross_entropy(c, nf_linear(c, t->in[0], params[0], params[1]), t->in[1], NULL), NULL, 0);
        nf_optimizer_step(c, optimizer);
        nf_optimizer_set_lr(c, optimizer, 0, ldexp(ITEM(rates, 0), -step));
    }
    nf_optimizer_free(optimizer);
    t->out[1] = params[1];
    return params[0];
}

/* Each op's first output, from the context c and the inputs x. */
#define OPS(OP)                                                                             \
    OP(full, nf_full(c, t->dtype, LIST(dims), REAL(value)))                                 \
    OP(arange, nf_arange(c, t->dtype, REAL(start), REAL(stop), REAL(step)))                 \
    OP(cast, nf_cast(c, nf_cast(c, x[0], dtype_named(argument(t, "dtype"))), t->dtype))     \
    OP(reshape, nf_reshape(c, x[0], LIST(dims)))                                            \
    OP(contiguous, nf_contiguous(c, nf_transpose(c, x[0], 0, 1)))                           \
    OP(clone, nf_clone(c, x[0]))                                                            \
    OP(transpose, nf_transpose(c, x[0], INT(first), INT(second)))                           \
    OP(permute, nf_permute(c, x[0], LIST(axes)))                                            \
    OP(slice, nf_slice(c, x[0], INT(axis), INT(start), INT(stop), INT(step)))               \
    OP(detach, nf_mul(c, x[0], nf_detach(c, x[0])))                                         \
    OP(expand, nf_expand(c, x[0], LIST(dims)))                                              \
    OP(assign, (nf_assign(c, x[0], x[1]), x[0]))                                            \
    OP(assign_at, (nf_assign_at(c, x[0], INT(axis), x[1], x[2]), x[0]))                     \
    OP(embedding, nf_embedding(c, x[0], x[1]))                                              \
    OP(add, nf_add(c, x[0], x[1]))                                                          \
    OP(sub, nf_sub(c, x[0], x[1]))                                                          \
    OP(mul, nf_mul(c, x[0], x[1]))                                                          \
    OP(div, nf_div(c, x[0], x[1]))                                                          \
    OP(neg, nf_neg(c, x[0]))                                                                \
    OP(relu, nf_relu(c, x[0]))                                                              \
    OP(add_scalar, nf_add_scalar(c, x[0], REAL(value)))                                     \
    OP(mul_scalar, nf_mul_scalar(c, x[0], REAL(value)))                                     \
    OP(gelu, nf_gelu(c, x[0], INT(form)))                                                   \
    OP(sum, reduce(t, nf_sum))                                                              \
    OP(mean, reduce(t, nf_mean))                                                            \
    OP(max, reduce(t, nf_max))                                                              \
    OP(argmax, nf_argmax(c, x[0], INT(axis), INT(keep)))                                    \
    OP(softmax, nf_softmax(c, x[0], INT(axis)))                                             \
    OP(matmul, nf_matmul(c, x[0], x[1]))                                                    \
    OP(linear, nf_linear(c, x[0], x[1], x[2]))                                              \
    OP(linear_gelu, nf_linear_gelu(c, x[0], x[1], x[2], INT(form)))                         \
    OP(layer_norm, nf_layer_norm(c, x[0], x[1], x[2], REAL(eps)))                           \
    OP(rms_norm, nf_rms_norm(c, x[0], x[1], REAL(eps)))                                     \
    OP(add_layer_norm, nf_add_layer_norm(c, x[0], x[1], x[2], x[3], REAL(eps), &t->out[1])) \
    OP(add_rms_norm, nf_add_rms_norm(c, x[0], x[1], x[2], REAL(eps), &t->out[1]))           \
    OP(attention, attend(t))                                                                \
    OP(cross_entropy, cross_entropy(t))                                                     \
    OP(adamw, train(t))

static const char *op_of(const json_t *spec) {
    return json_string_value(json_object_get(spec, "op"));
}

static nf_tensor *call_op(trial *t) {
    nf_ctx *c = t->c;
    nf_tensor **x = t->in;
#define CALL_IF_NAMED(name, call)           \
    if (strcmp(op_of(t->spec), #name) == 0) \
        return call;
    OPS(CALL_IF_NAMED)
    fail_msg("the op %s is missing from OPS", op_of(t->spec));
    return NULL;
}

/* The script's Generator. */
static double next_value(trial *t) {
    t->generator = t->generator * 1664525U + 1013904223U;
    return (t->generator >> 20) / 1024.0 - 2;
}

/* A tensor with the shape in spec, and its dtype and values if it has them. */
static nf_tensor *make_tensor(trial *t, const json_t *spec) {
    const int_list shape = list_of(json_object_get(spec, "shape"));
    const json_t *given = json_object_get(spec, "values"), *dtype_name = json_object_get(spec, "dtype");
    const nf_dtype dtype = dtype_name ? dtype_named(dtype_name) : t->dtype;
    const bool generated = !given || json_object_get(spec, "step"); /* a result's values are only samples */
    int64_t count = 1;
    for (int axis = 0; axis < shape.count; axis++)
        count *= shape.values[axis];
    double *values = allocate(count, sizeof *values);
    for (int64_t i = 0; i < count; i++)
        if (generated)
            values[i] = dtype == NF_BOOL ? next_value(t) >= -1 : next_value(t);
        else
            values[i] = json_number_value(json_array_get(given, (size_t)i));
    nf_tensor *tensor = tensor_of(t->c, dtype, shape.values, shape.count, values, count);
    free(values);
    return json_object_get(spec, "grad") ? nf_param(t->c, tensor) : tensor;
}

/* An element may be off by a share of its own size plus the tensor's typical size, since sums cancel. */
static void compare(const trial *t, nf_tensor *actual, const json_t *expected, const char *kind, size_t index) {
    const double tolerance = t->dtype == NF_F64 ? 2e-11 : 1e-5;
    assert_ok(t->c);
    const int_list shape = list_of(json_object_get(expected, "shape"));
    check_shape(actual, shape.values, shape.count, __FILE__, __LINE__);
    double *values = read_values(t->c, actual);
    assert_non_null(values);

    const double norm = json_number_value(json_object_get(expected, "norm"));
    double squares = 0;
    for (int64_t i = 0; i < nf_numel(actual); i++)
        squares += values[i] * values[i];
    bool right = fabs(sqrt(squares) - norm) <= tolerance * norm;
    if (!right)
        print_error("%s %zu has the norm %.12g, and PyTorch's has %.12g\n", kind, index, sqrt(squares), norm);

    const json_t *samples = json_object_get(expected, "values");
    const size_t step = (size_t)json_integer_value(json_object_get(expected, "step"));
    const double typical = norm / sqrt((double)nf_numel(actual));
    for (size_t i = 0; i < json_array_size(samples); i++) {
        const double wanted = json_number_value(json_array_get(samples, i));
        if (fabs(values[i * step] - wanted) <= tolerance * (fabs(wanted) + typical))
            continue;
        print_error("%s %zu has %.12g at %zu, and PyTorch's has %.12g\n", kind, index, values[i * step], i * step,
                    wanted);
        right = false;
    }
    free(values);
    assert_true(right);
}

static void check_gradients(trial *t, const json_t *outputs, const json_t *gradients) {
    for (size_t i = 0; i < json_array_size(outputs); i++)
        nf_backward(t->c, t->out[i], make_tensor(t, json_array_get(outputs, i)), NF_BACKWARD_RETAIN);
    size_t checked = 0;
    for (size_t i = 0; i < MAX_INPUTS; i++)
        if (t->in[i] && nf_needs_grad(t->in[i]))
            compare(t, nf_grad(t->c, t->in[i]), json_array_get(gradients, checked++), "the gradient of input", i);
    assert_int_equal(checked, json_array_size(gradients));
}

static void matches_pytorch(void **state) {
    trial *t = *state;
    t->c = nf_ctx_new("cpu");
    const json_t *inputs = json_object_get(t->spec, "inputs"), *outputs = json_object_get(t->spec, "outputs");
    const json_t *gradients = json_object_get(t->spec, "gradients");
    assert_in_range(json_array_size(inputs), 0, MAX_INPUTS);
    assert_in_range(json_array_size(outputs), 1, MAX_OUTPUTS);
    for (size_t i = 0; i < json_array_size(inputs); i++)
        t->in[i] = json_is_null(json_array_get(inputs, i)) ? NULL : make_tensor(t, json_array_get(inputs, i));
    t->out[0] = call_op(t);
    for (size_t i = 0; i < json_array_size(outputs); i++)
        compare(t, t->out[i], json_array_get(outputs, i), "output", i);
    if (json_array_size(gradients) > 0)
        check_gradients(t, outputs, gradients);
}

static int free_context(void **state) {
    nf_ctx_free(((trial *)*state)->c);
    return 0;
}

int main(void) {
    json_error_t error;
    json_t *file = json_load_file(NF_TESTS_DIR "/torch_values.json", 0, &error);
    const json_t *cases = json_object_get(file, "cases");
    const size_t count = 2 * json_array_size(cases);
    if (count == 0) {
        print_error("no cases in torch_values.json; make it with torch_values.py. %s\n", error.text);
        return EXIT_FAILURE;
    }
    trial *trials = allocate((int64_t)count, sizeof *trials);
    struct CMUnitTest *tests = allocate((int64_t)count, sizeof *tests);
    for (size_t i = 0; i < count; i++) {
        trial *t = &trials[i];
        *t = (trial){.spec = json_array_get(cases, i / 2), .dtype = i % 2 ? NF_F32 : NF_F64, .generator = 1};
        (void)snprintf(t->name, sizeof t->name, "%s in %s, line %zu", op_of(t->spec), nf_dtype_name(t->dtype),
                       i / 2 + 2);
        tests[i] = (struct CMUnitTest){t->name, matches_pytorch, NULL, free_context, t};
    }
    const int failures = _cmocka_run_group_tests("torch_values", tests, count, NULL, NULL);
    free(tests);
    free(trials);
    json_decref(file);
    return failures != 0;
}
