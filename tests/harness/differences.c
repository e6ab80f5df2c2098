/* Gradients against central differences. All of an input's elements move at once, each by its own random amount, so two
 * evaluations check the whole gradient: one wrong element changes the slope along that direction. */
#include "harness/compare.h"

#include <math.h>
#include <stdlib.h>

enum { DIRECTIONS = 2 };

/* Truncation costs about step^2, and cancellation 2^-53 / step, both far under the tolerance. */
static const double step = 1e-6, relative_tolerance = 1e-6;

/* The sum of seed * result, with one input moved along a direction. NaN if the op fails. */
static double loss_at(nf_ctx *c, case_data *data, int input, const double *direction, double distance) {
    host_tensor *tensor = &data->in[input];
    double *original = tensor->values;
    const int64_t count = nfi_view_numel(&tensor->shape);
    tensor->values = allocate(count, sizeof(double));
    for (int64_t i = 0; i < count; i++)
        tensor->values[i] = original[i] + distance * direction[i];
    outcome moved = evaluate(c, data, NF_F64, DENSE, false);
    free(tensor->values);
    tensor->values = original;

    const double *result = moved.slots[SLOT_RESULT].values;
    long double loss = result ? 0 : NAN;
    for (int64_t i = 0, outputs = nfi_view_numel(&data->seed.shape); result && i < outputs; i++)
        loss += (long double)data->seed.values[i] * result[i];
    free_outcome(&moved);
    return (double)loss;
}

static bool matches_slope(const run_label *run, nf_ctx *c, case_data *data, int input, const double *gradient,
                          uint64_t *state) {
    const int64_t count = nfi_view_numel(&data->in[input].shape);
    double *direction = allocate(count, sizeof *direction);
    double slope = 0, squares = 0;
    for (int64_t i = 0; i < count; i++) {
        direction[i] = random_bell(state);
        slope += gradient[i] * direction[i];
        squares += gradient[i] * gradient[i];
    }
    const double rise = loss_at(c, data, input, direction, step) - loss_at(c, data, input, direction, -step);
    free(direction);
    const double allowed = relative_tolerance * (sqrt(squares) + 1) * fmax(data->item->accuracy.condition, 1);
    if (fabs(rise / (2 * step) - slope) <= allowed)
        return true;
    print_error("FAIL %s: d%s gives a slope of %.12g, and differences %.12g\n", run->name, data->item->in[input].name,
                slope, rise / (2 * step));
    return false;
}

bool matches_differences(const run_label *run, nf_ctx *c, case_data *data) {
    outcome centre = evaluate(c, data, NF_F64, DENSE, true);
    bool right = centre.error.status == NF_OK;
    if (!right)
        print_error("FAIL %s: %s\n", run->name, centre.error.message);
    uint64_t state = 1;
    for (int input = 0; input < CASE_INPUTS && data->seed.values; input++) {
        const double *gradient = centre.slots[SLOT_GRADIENTS + input].values;
        for (int direction = 0; gradient && direction < DIRECTIONS; direction++)
            right &= matches_slope(run, c, data, input, gradient, &state);
    }
    free_outcome(&centre);
    return right;
}
