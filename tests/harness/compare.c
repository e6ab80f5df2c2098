/* The error model. A result is rounded once, which costs at most u |x| for the unit roundoff u of its dtype. On the
 * way, r intermediate values are rounded to the run's dtype, and sums of n terms are taken in f32 or f64. Those errors
 * are independent, so they grow as sqrt(r) and sqrt(n), and they scale with the terms rather than with the one result.
 * Together they are the `noise`, relative to the size of the tensor's elements.
 *
 * The norm of the error may reach the noise, which is about 2.4 times its expected value: that catches a small mistake
 * made everywhere, such as one key left out. One element may reach OUTLIER times the noise: that catches a large
 * mistake made in one place, such as the edge of a tile. */
#include "harness/compare.h"

#include "base/integer.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { OUTLIER = 5, WIDE_STEPS = 16 /* operations on one value, approximate exp and rsqrt among them */, FEW = 64 };

typedef struct {
    double rounding; /* relative to the element */
    double noise;    /* relative to the element and its neighbours: its row, its column or the whole tensor */
    double terms;    /* the least size that the neighbours count as having */
    double underflow;
} tolerance;

/* No sum is longer than a row of an input, or than its number of rows. */
static double longest_sum(const case_data *data) {
    int64_t longest = 1;
    for (int i = 0; i < CASE_INPUTS; i++)
        if (data->in[i].values)
            longest = nfi_max(longest, nfi_max(nfi_view_width(&data->in[i].shape), nfi_view_rows(&data->in[i].shape)));
    return (double)longest;
}

static tolerance tolerance_of(const case_data *data, int slot, nf_dtype dtype) {
    const case_accuracy *accuracy = &data->item->accuracy;
    const bool gradient = slot >= SLOT_GRADIENTS;
    if (!nfi_is_float(dtype) || (accuracy->exact && !gradient))
        return (tolerance){0};
    const double roundings = gradient ? accuracy->backward : accuracy->forward;
    const double wide = (WIDE_STEPS + 2 * sqrt(longest_sum(data))) * fmax(accuracy->condition, 1);
    return (tolerance){
        .rounding = unit_roundoff(dtype),
        .noise = sqrt(roundings) * unit_roundoff(data->dtype) + wide * unit_roundoff(nfi_compute_dtype(dtype)),
        .terms = gradient ? accuracy->terms : 0,
        .underflow = smallest_value(data->dtype) * (1 + OUTLIER * sqrt(roundings)),
    };
}

static nf_dtype dtype_expected(const case_data *data, int slot) {
    const op_case *item = data->item;
    result_dtype rule = slot == SLOT_RESULT ? item->result : item->extra;
    if (slot >= SLOT_GRADIENTS)
        rule = item->in[slot - SLOT_GRADIENTS].wide ? RESULT_WIDE : RESULT_SAME;
    if (rule == RESULT_I64 || (rule == RESULT_WIDE && !nfi_is_float(data->dtype)))
        return NF_I64;
    return rule == RESULT_WIDE ? nfi_compute_dtype(data->dtype) : data->dtype;
}

static double finite_rms(const double *values, int64_t count, int64_t stride) {
    double sum = 0;
    for (int64_t i = 0; i < count * stride; i += stride)
        sum += isfinite(values[i]) ? values[i] * values[i] : 0;
    return count ? sqrt(sum / (double)count) : 0;
}

static nfi_shape_text index_text(const nfi_view *shape, int64_t i) {
    int64_t index[NF_MAX_DIMS] = {0};
    for (int axis = shape->ndim - 1; axis >= 0; i /= shape->dims[axis--])
        index[axis] = i % shape->dims[axis];
    return nfi_format_dims(index, shape->ndim);
}

/* How two tensors differ. A share is an error over what is allowed. */
typedef struct {
    int64_t wrong, nans, first, last, worst;
    double worst_share, norm_share;
} discrepancy;

static double share_of(double error, double allowed) {
    if (error == 0)
        return 0;
    return isfinite(error) && allowed > 0 ? error / allowed : INFINITY;
}

static void note_element(discrepancy *found, int64_t i, double share, double got) {
    if (share > found->worst_share) {
        found->worst_share = share;
        found->worst = i;
    }
    if (share <= 1)
        return;
    if (!found->wrong++)
        found->first = i;
    found->last = i;
    found->nans += isnan(got) != 0;
}

static discrepancy measure(const host_tensor *got, const double *expected, tolerance allowed, bool gives_nan) {
    const int64_t count = nfi_view_numel(&got->shape), width = nfi_view_width(&got->shape);
    const double rms = finite_rms(expected, count, 1);
    double *columns = allocate(width, sizeof *columns);
    for (int64_t column = 0; column < width; column++)
        columns[column] = finite_rms(expected + column, count / width, width);
    discrepancy found = {0};
    double squares = 0;
    for (int64_t row = 0; row < count; row += width) {
        const double row_size = fmax(fmax(rms, finite_rms(expected + row, width, 1)), allowed.terms);
        for (int64_t i = row; i < row + width; i++) {
            const double value = got->values[i];
            const double wanted = got->shape.dtype == NF_U8 ? round_to(NF_U8, expected[i]) : expected[i];
            if (value == wanted || (gives_nan && isnan(value) && isnan(wanted)))
                continue;
            const double error = value - wanted, size = fabs(wanted), neighbours = fmax(row_size, columns[i - row]);
            const double bound = allowed.rounding * size + OUTLIER * allowed.noise * (size + neighbours);
            note_element(&found, i, share_of(fabs(error), bound + allowed.underflow), value);
            squares += error * error;
        }
    }
    free(columns);
    if (squares == 0)
        return found;
    /* A tensor's own size says nothing of its terms if they cancel everywhere, or if it has few elements. */
    const double size = count < FEW || rms < 1e-6 * allowed.terms ? fmax(rms, allowed.terms) : rms;
    const double bound = allowed.rounding * rms + allowed.noise * size * (1 + OUTLIER / sqrt((double)count));
    found.norm_share = share_of(sqrt(squares / (double)count), bound + allowed.underflow);
    return found;
}

static void print_element(const char *which, const host_tensor *got, const double *expected, int64_t i) {
    print_error("     %s %s: got %.9g, expected %.9g\n", which, index_text(&got->shape, i).text, got->values[i],
                expected[i]);
}

static bool matches_slot(const run_label *run, const case_data *data, int slot, const host_tensor *got,
                         const host_tensor *expected) {
    char what[192];
    if (slot >= SLOT_GRADIENTS)
        snprintf(what, sizeof what, "%s: d%s", run->name, data->item->in[slot - SLOT_GRADIENTS].name);
    else
        snprintf(what, sizeof what, "%s: %s", run->name, slot == SLOT_RESULT ? "result" : "second result");
    const nf_dtype dtype = dtype_expected(data, slot);
    if (!got->values || got->shape.dtype != dtype || !nfi_view_same_shape(&got->shape, &expected->shape)) {
        print_error("FAIL %s is %s %s, expected %s %s\n", what, nf_dtype_name(got->shape.dtype), NFI_SHAPE(&got->shape),
                    nf_dtype_name(dtype), NFI_SHAPE(&expected->shape));
        return false;
    }
    const discrepancy found = measure(got, expected->values, tolerance_of(data, slot, dtype), data->gives_nan);
    if (run->verbose)
        print_message("used %.2f by element, %.2f by norm: %s\n", found.worst_share, found.norm_share, what);
    if (!found.wrong && found.norm_share <= 1)
        return true;
    print_error("FAIL %s %s: %lld wrong (%lld NaN); error over tolerance %.3g by element, %.3g by norm\n", what,
                NFI_SHAPE(&got->shape), (long long)found.wrong, (long long)found.nans, found.worst_share,
                found.norm_share);
    print_element("worst", got, expected->values, found.worst);
    if (found.wrong > 1) {
        print_element("first", got, expected->values, found.first);
        print_element("last ", got, expected->values, found.last);
    }
    return false;
}

bool matches_reference(const run_label *run, const case_data *data, const outcome *got, const outcome *reference,
                       bool gradients) {
    if (got->error.status != reference->error.status) {
        print_error("FAIL %s: status %d \"%s\", expected %d \"%s\"\n", run->name, got->error.status, got->error.message,
                    reference->error.status, reference->error.message);
        return false;
    }
    bool right = true;
    for (int slot = 0; got->error.status == NF_OK && slot < (gradients ? SLOTS : SLOT_GRADIENTS); slot++)
        if (reference->slots[slot].values)
            right &= matches_slot(run, data, slot, &got->slots[slot], &reference->slots[slot]);
    return right;
}
