/* Sum, max and argmax over any axes. Every float is reduced in double, and everything else in int64_t. */
#include "base/half.h"
#include "base/integer.h"
#include "cpu/elements.h"
#include "cpu/ops.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

#include <math.h>

enum {
    MIN_ACROSS = 8,         /* fewer neighbouring outputs than this are not worth reducing side by side */
    ENOUGH_TASKS = 64,      /* with fewer, each output's elements are cut into segments */
    SEGMENT_COST = 1 << 16, /* the fewest elements in a segment's task */
};

typedef struct {
    nfi_chunk values;
    int64_t positions[NFI_CHUNK];
    bool adding, started;
} totals;

#define T double
#define TYPED(name) name##_f64
#include "cpu/reduce.inc"
#undef T
#undef TYPED
#define T int64_t
#define TYPED(name) name##_i64
#include "cpu/reduce.inc"

/* A task is one segment of one block: up to `width` outputs that are neighbours in the input. */
typedef struct {
    nfi_op op;
    const nfi_view *x, *out;
    nf_dtype wide;
    double divisor;
    nfi_loop kept;    /* over the outputs, in x and in out */
    nfi_loop reduced; /* over the elements of one output, in x */
    int64_t length;   /* their number */
    int64_t width, blocks_per_row, blocks;
    int64_t segments; /* with more than one, out has that many copies of itself, one after another */
} reduction;

static void fold_segment(const reduction *job, nfi_run first, int64_t count, int64_t segment, totals *so_far) {
    const int64_t step = nfi_ceil_div(job->length, job->segments), end = nfi_min((segment + 1) * step, job->length);
    const nfi_view origin = {.data = first.data, .dtype = first.dtype};
    nfi_chunk chunk;
    for (int64_t at = segment * step; at < end; so_far->started = true) {
        nfi_run run = nfi_loop_run(&job->reduced, 0, &origin, at);
        if (job->width > 1) {
            run.stride = first.stride;
            const void *values = nfi_cpu_load(run, count, job->wide, &chunk);
            (job->wide == NF_F64 ? fold_across_f64 : fold_across_i64)(so_far, values, count, at);
            at++;
        } else {
            const int64_t length = nfi_loop_run_length(&job->reduced, at, end);
            const void *values = nfi_cpu_load(run, length, job->wide, &chunk);
            (job->wide == NF_F64 ? fold_along_f64 : fold_along_i64)(so_far, values, length, at);
            at += length;
        }
    }
}

static void store_totals(const reduction *job, nfi_run dst, int64_t count, totals *result) {
    if (job->op == NFI_OP_ARGMAX) {
        nfi_cpu_store(dst, count, NF_I64, result->positions);
        return;
    }
    if (job->op == NFI_OP_SUM && job->wide == NF_F64)
        for (int64_t i = 0; i < count; i++)
            result->values.f64[i] /= job->divisor;
    nfi_cpu_store(dst, count, job->wide, &result->values);
}

static void reduce_tasks(const void *context, int64_t begin, int64_t end, int worker) {
    (void)worker;
    const reduction *job = context;
    const int64_t row_length = job->kept.dims[job->kept.ndim - 1], outputs = nfi_view_numel(job->out);
    totals result = {.adding = job->op == NFI_OP_SUM};
    for (int64_t task = begin; task < end; task++) {
        const int64_t segment = task / job->blocks, block = task % job->blocks;
        const int64_t column = block % job->blocks_per_row * job->width;
        const int64_t first = block / job->blocks_per_row * row_length + column;
        const int64_t count = nfi_min(job->width, row_length - column);
        result.started = false;
        fold_segment(job, nfi_loop_run(&job->kept, 0, job->x, first), count, segment, &result);
        nfi_run dst = nfi_loop_run(&job->kept, 1, job->out, first);
        dst.data = nfi_element(dst.data, dst.dtype, segment * outputs);
        store_totals(job, dst, count, &result);
    }
}

/* For an x with elements. */
static reduction plan(nfi_op op, const nfi_view *x, const nfi_view *out, unsigned axes, double divisor) {
    nfi_view kept = *x, reduced = *x;
    for (int axis = 0; axis < x->ndim; axis++)
        (axes >> axis & 1 ? &kept : &reduced)->dims[axis] = 1;
    reduction job = {.op = op, .x = x, .out = out, .divisor = divisor, .segments = 1};
    job.wide = nfi_is_float(x->dtype) ? NF_F64 : NF_I64;
    job.kept = nfi_loop_over((const nfi_view *[]){&kept, out}, 2);
    job.reduced = nfi_loop_over((const nfi_view *[]){&reduced}, 1);
    job.length = nfi_view_numel(&reduced);

    const int inner = job.kept.ndim - 1, reduced_inner = job.reduced.ndim - 1;
    const int64_t row_length = job.kept.dims[inner];
    const bool across = job.kept.strides[0][inner] < job.reduced.strides[0][reduced_inner] ||
                        job.reduced.dims[reduced_inner] < MIN_ACROSS;
    job.width = across && row_length >= MIN_ACROSS ? nfi_min(row_length, NFI_CHUNK) : 1;
    job.blocks_per_row = nfi_ceil_div(row_length, job.width);
    job.blocks = nfi_view_numel(out) / row_length * job.blocks_per_row;
    return job;
}

static void execute(const reduction *job) {
    const int64_t cost = job->width * nfi_ceil_div(job->length, job->segments);
    nfi_cpu_parallel(job->blocks * job->segments, cost, reduce_tasks, job);
}

/* Few outputs make few tasks, so each segment is reduced by itself, and then the partial results are. */
static nf_status execute_in_segments(const nfi_call *call, reduction job) {
    const int64_t outputs = nfi_view_numel(job.out);
    nfi_scratch scratch = {.call = call};
    void *data = nfi_scratch_alloc(&scratch, (size_t)(job.segments * outputs) * nf_dtype_size(job.wide));
    if (!data)
        return call->error->status;
    const nfi_view partials = nfi_view_dense(data, job.wide, NF_DIMS(job.segments, outputs));
    const nfi_view flat = nfi_view_dense(job.out->data, job.out->dtype, NF_DIMS(1, outputs));
    const nfi_view first_copy = nfi_view_dense(data, job.wide, job.out->dims, job.out->ndim);
    const reduction finish = plan(job.op, &partials, &flat, 1, job.divisor);
    job.out = &first_copy;
    job.divisor = 1;
    execute(&job);
    execute(&finish);
    nfi_scratch_free(&scratch);
    return NF_OK;
}

nf_status nfi_cpu_reduce(const nfi_call *call) {
    const nfi_view *x = call->in[0], *out = call->out[0];
    const double divisor = call->attrs.reduce.divisor;
    if (nfi_view_numel(x) == 0)
        return nfi_call_fill(call, out, nfi_is_float(x->dtype) ? 0 / divisor : 0);
    reduction job = plan(call->op, x, out, call->attrs.reduce.axes, divisor);
    const int64_t segments = nfi_min(ENOUGH_TASKS / job.blocks, job.length / (SEGMENT_COST / job.width));
    if (segments < 2 || call->op == NFI_OP_ARGMAX) {
        execute(&job);
        return NF_OK;
    }
    job.segments = nfi_ceil_div(job.length, nfi_ceil_div(job.length, segments)); /* so that none is empty */
    return execute_in_segments(call, job);
}

nf_status nfi_cpu_sum_rows(const nfi_call *call, const nfi_view *sums, const nfi_view *matrix) {
    const nfi_view row = nfi_view_dense(sums->data, sums->dtype, NF_DIMS(1, matrix->dims[1]));
    const nfi_call sum = {.op = NFI_OP_SUM,
                          .queue = call->queue,
                          .error = call->error,
                          .in = {matrix},
                          .out = {&row},
                          .attrs.reduce = {.axes = 1, .divisor = 1}};
    return nfi_cpu_reduce(&sum);
}
