/* The device runs the whole work, and the CPU runs it in f64 on evenly spaced rows, columns or queries alone. For the
 * check the output's gradient is zero off those samples, so the two also agree on gradients that sum over rows. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "workload.h"

typedef struct {
    int64_t start, step;
} sampling;

/* Ends at the last position, where ragged tiles are. An odd step lands on a different place in each tile. */
static sampling sampling_of(const work *w, char letter) {
    if (letter == BROADCAST_AXIS)
        return (sampling){0, 1};
    int64_t extent = w->extents[letter - 'a'], count = w->layout.samples[letter - 'a'];
    int64_t step = count ? (extent / count) | 1 : 1;
    return (sampling){(extent - 1) % step, step};
}

static nf_tensor *sample(nf_ctx *c, const work *w, nf_tensor *t, const char *shape) {
    t = nf_detach(c, t);
    for (int axis = 0; shape[axis]; axis++) {
        sampling s = sampling_of(w, shape[axis]);
        t = nf_slice(c, t, axis, s.start, nf_dim(t, axis), s.step);
    }
    return t;
}

static nf_tensor *sample_in_f64(nf_ctx *cpu, const workload *load, nf_tensor *t, const char *shape) {
    nf_tensor *packed = nf_clone(load->c, sample(load->c, &load->work, t, shape));
    return nf_cast(cpu, nf_to_device(cpu, packed), NF_F64);
}

static nf_tensor *sparse_output_grad(const workload *load) {
    nf_ctx *c = load->c;
    const char *shape = load->work.layout.output;
    nf_tensor *sparse = nf_mul_scalar(c, load->output_grad, 0);
    nf_assign(c, sample(c, &load->work, sparse, shape), sample(c, &load->work, load->output_grad, shape));
    return sparse;
}

/* The causal mask of the sampled queries: a large negative number times the distance past the diagonal. */
static nf_tensor *sampled_causal_mask(nf_ctx *cpu, const work *w) {
    sampling s = sampling_of(w, 'c');
    double length = (double)w->extents[2];
    nf_tensor *queries =
        nf_reshape(cpu, nf_arange(cpu, NF_F64, (double)s.start, length, (double)s.step), NF_DIMS(-1, 1));
    return nf_mul_scalar(cpu, nf_relu(cpu, nf_sub(cpu, nf_arange(cpu, NF_F64, 0, length, 1), queries)), -1e4);
}

/* The largest error of a row, relative to the size of that row plus that of a typical one. NaN if there is one. */
static double worst_row_error(const double *actual, const double *expected, int64_t count, int64_t width) {
    double energy = 0, worst = 0;
    for (int64_t i = 0; i < count; i++)
        energy += expected[i] * expected[i];
    double typical = sqrt(fmax(energy / (double)count, 1e-4) * (double)width);
    for (int64_t row = 0; row < count && !isnan(worst); row += width) {
        double error = 0, size = 0;
        for (int64_t i = row; i < row + width; i++) {
            error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
            size += expected[i] * expected[i];
        }
        double relative = sqrt(error) / (sqrt(size) + typical);
        if (!(relative <= worst))
            worst = relative;
    }
    return worst;
}

static double error_between(nf_ctx *cpu, nf_tensor *actual, nf_tensor *expected) {
    int64_t count = nf_numel(expected);
    if (count < 1)
        return NAN;
    size_t bytes = (size_t)count * sizeof(double);
    double *values = malloc(2 * bytes), error = NAN;
    if (values && nf_read(cpu, actual, values, bytes) == NF_OK &&
        nf_read(cpu, expected, values + count, bytes) == NF_OK)
        error = worst_row_error(values, values + count, count, count > 1 ? nf_dim(expected, -1) : 1);
    free(values);
    return error;
}

static bool compare(nf_ctx *cpu, const workload *load, nf_tensor *actual, nf_tensor *expected, const char *shape,
                    const char *what, char problem[MAX_PROBLEM]) {
    double tolerance = load->work.dtype == NF_F32 ? 1e-4 : 2e-2; /* bf16 rounds by up to 4e-3, several times over */
    if (nf_tensor_dtype(actual) == NF_I64 || nf_tensor_dtype(actual) == NF_BOOL)
        tolerance = 0;
    double error = error_between(cpu, sample_in_f64(cpu, load, actual, shape), nf_cast(cpu, expected, NF_F64));
    nf_ctx *failed = nf_sync(load->c) != NF_OK ? load->c : nf_check(cpu) != NF_OK ? cpu : NULL;
    if (failed)
        snprintf(problem, MAX_PROBLEM, "%s", nf_error_message(failed));
    else if (!(error <= tolerance))
        snprintf(problem, MAX_PROBLEM, "wrong result: %s is off by %.3g, and %g is allowed", what, error, tolerance);
    return !failed && error <= tolerance;
}

bool workload_check(const workload *load, char problem[MAX_PROBLEM]) {
    static const char *const gradient_names[MAX_INPUTS] = {"the first gradient", "the second gradient",
                                                           "the third gradient", "the fourth gradient"};
    const work *w = &load->work;
    nf_ctx *c = load->c, *cpu = nf_ctx_new("cpu");
    nf_scope scope = nf_scope_begin(c);
    nf_tensor *output = workload_run(load, w->backward ? sparse_output_grad(load) : NULL);

    nf_tensor *inputs[MAX_INPUTS] = {0};
    for (int i = 0; i < MAX_INPUTS; i++) {
        if (work_has_input(w, i))
            inputs[i] = sample_in_f64(cpu, load, load->inputs[i], w->layout.inputs[i]);
        if (w->backward && work_needs_grad(w, i))
            inputs[i] = nf_param(cpu, inputs[i]);
    }
    nf_tensor *expected = work_forward(cpu, w, inputs, w->causal ? sampled_causal_mask(cpu, w) : NULL);
    bool ok = compare(cpu, load, output, expected, w->layout.output, "the output", problem);

    if (w->backward) {
        nf_backward(cpu, expected, sample_in_f64(cpu, load, load->output_grad, w->layout.output), 0);
        for (int i = 0; ok && i < MAX_INPUTS; i++)
            if (work_needs_grad(w, i))
                ok = compare(cpu, load, nf_grad(c, load->inputs[i]), nf_grad(cpu, inputs[i]), w->layout.inputs[i],
                             gradient_names[i], problem);
    }
    nf_scope_end(c, scope, NULL);
    nf_ctx_free(cpu);
    return ok;
}
