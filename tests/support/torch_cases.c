#include "support/torch_cases.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int_list list_of(const json_t *array) {
    int_list list = {.count = (int)json_array_size(array)};
    assert_in_range(list.count, 0, NF_MAX_DIMS);
    for (int i = 0; i < list.count; i++)
        list.values[i] = json_integer_value(json_array_get(array, (size_t)i));
    return list;
}

json_t *argument(const trial *t, const char *name) {
    return json_object_get(json_object_get(t->spec, "args"), name);
}

nf_dtype dtype_named(const json_t *name) {
    nf_dtype dtype = NF_F32;
    while (dtype <= NF_BOOL && strcmp(nf_dtype_name(dtype), json_string_value(name)) != 0)
        dtype++;
    return dtype;
}

const char *op_of(const json_t *spec) {
    return json_string_value(json_object_get(spec, "op"));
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
    t->out[0] = t->call_op(t);
    for (size_t i = 0; i < json_array_size(outputs); i++)
        compare(t, t->out[i], json_array_get(outputs, i), "output", i);
    if (json_array_size(gradients) > 0)
        check_gradients(t, outputs, gradients);
}

static int free_context(void **state) {
    nf_ctx_free(((trial *)*state)->c);
    return 0;
}

int run_torch_cases(const char *path, nf_tensor *(*call_op)(trial *t)) {
    json_error_t error;
    json_t *file = json_load_file(path, 0, &error);
    const json_t *cases = json_object_get(file, "cases");
    const size_t count = 2 * json_array_size(cases);
    if (count == 0) {
        print_error("no cases in %s; make it with the script of the same name. %s\n", path, error.text);
        return EXIT_FAILURE;
    }
    trial *trials = allocate((int64_t)count, sizeof *trials);
    struct CMUnitTest *tests = allocate((int64_t)count, sizeof *tests);
    for (size_t i = 0; i < count; i++) {
        trial *t = &trials[i];
        *t = (trial){
            .call_op = call_op, .spec = json_array_get(cases, i / 2), .dtype = i % 2 ? NF_F32 : NF_F64, .generator = 1};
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
