#include "cuda/families.h"
#include "cuda/function.h"
#include "cuda/layout.h"
#include "pointwise_params.h"

#include <stdlib.h>

/* Planning a launch costs more than a small kernel does, so each queue remembers the latest plans. One depends only on
 * the op and on each operand's layout and alignment. */
enum { REMEMBERED_BITS = 6 };
typedef struct nfi_cuda_pointwise_plan {
    nfi_cuda_function *function; /* NULL in an empty place */
    nfi_op op;
    nfi_view operands[NFI_AXES_OPERANDS];
    nfi_cuda_grid grid;
    nfi_pointwise_params params;
} pointwise_plan;

/* The output is always stored in whole vectors, so it decides. Only a single axis may leave a tail. */
static int choose_vector(const nfi_loop *loop, const nfi_view *const *views, int count) {
    const int vec = nfi_full_vector(views, count);
    const bool whole = loop->ndim == 1 || loop->dims[loop->ndim - 1] % vec == 0;
    return whole && nfi_loop_has_vectors(loop, 0, views[0], vec) ? vec : 1;
}

static int choose_access(const nfi_loop *loop, int index, const nfi_view *view, int vec) {
    if (!view || vec == 1 || nfi_loop_has_vectors(loop, index, view, vec))
        return NFI_ACCESS_VECTOR;
    return loop->strides[index][loop->ndim - 1] == 0 ? NFI_ACCESS_REPEAT : NFI_ACCESS_GATHER;
}

/* Enough items that a thread has about two full vectors of its first input in flight. */
static int choose_unroll(const nfi_view *first, int vec) {
    return vec * nfi_element_bytes(first) == NFI_VECTOR_BYTES ? 2 : 4;
}

static nf_status make_plan(const nfi_call *call, const nfi_view *const *views, int count, pointwise_plan *plan) {
    static const char *const type_names[] = {"OUT", "IN_A", "IN_B", "IN_C"};
    static const char *const access_names[] = {NULL, "ACCESS_A", "ACCESS_B", "ACCESS_C"};
    const nfi_loop loop = nfi_loop_over(views, count);
    const int inner = loop.ndim - 1;
    const int vec = choose_vector(&loop, views, count), unroll = choose_unroll(call->in[0], vec);
    const int threads = 128;
    plan->op = call->op;
    plan->params =
        (nfi_pointwise_params){.tail = (int)(loop.dims[inner] % vec), .nest = nfi_axes_of(&loop, count, vec)};
    for (int i = 0; i < count; i++) {
        plan->operands[i] = *views[i];
        plan->params.steps[i] = loop.strides[i][inner];
    }

    nfi_cuda_kernel kernel = {.file = "pointwise.cu", .entry = "pointwise"};
    nfi_cuda_define_text(&kernel, "FORMULA", nfi_ops[call->op].formula);
    nfi_cuda_define_type(&kernel, "COMPUTE", nfi_pointwise_dtype(call));
    for (int i = 0; i < NFI_AXES_OPERANDS; i++) {
        nfi_cuda_define_operand(&kernel, type_names[i], views[i]);
        if (access_names[i])
            nfi_cuda_define(&kernel, access_names[i], choose_access(&loop, i, views[i], vec));
    }
    nfi_cuda_define_text(&kernel, "INDEX", nfi_loop_is_small(&loop, count) ? "u32" : "u64");
    nfi_cuda_define(&kernel, "RANK", loop.ndim);
    nfi_cuda_define(&kernel, "VEC", vec);
    nfi_cuda_define(&kernel, "UNROLL", unroll);
    nfi_cuda_define(&kernel, "THREADS", threads);
    plan->grid = (nfi_cuda_grid){
        .blocks = nfi_max(nfi_ceil_div(plan->params.nest.items, (int64_t)threads * unroll), 1),
        .threads = threads,
        .why = vec > 1 ? "the output takes whole vectors" : "the output is strided, ragged or misaligned",
    };
    plan->function = nfi_cuda_function_get(call, &kernel);
    return plan->function ? NF_OK : call->error->status;
}

static bool is_alike(const nfi_view *a, const nfi_view *b) {
    if (a->dtype != b->dtype || a->ndim != b->ndim || ((uintptr_t)a->data ^ (uintptr_t)b->data) % NFI_VECTOR_BYTES != 0)
        return false;
    for (int i = 0; i < a->ndim; i++)
        if (a->dims[i] != b->dims[i] || a->strides[i] != b->strides[i])
            return false;
    return true;
}

static bool fits(const pointwise_plan *plan, nfi_op op, const nfi_view *const *views, int count) {
    bool same = plan->function && plan->op == op;
    for (int i = 0; same && i < count; i++)
        same = is_alike(&plan->operands[i], views[i]);
    return same;
}

static size_t place_of(nfi_op op, const nfi_view *out) {
    const uint64_t odd = 0x9E3779B97F4A7C15ULL;
    uint64_t hash = ((uint64_t)op << 8 | (uint64_t)out->dtype) * odd;
    for (int i = 0; i < out->ndim; i++)
        hash = (hash ^ (uint64_t)out->dims[i]) * odd;
    return hash >> (64 - REMEMBERED_BITS);
}

nf_status nfi_cuda_pointwise(const nfi_call *call) {
    const int count = 1 + nfi_ops[call->op].arity;
    const nfi_view *views[NFI_AXES_OPERANDS] = {call->out[0]};
    for (int i = 1; i < count; i++)
        views[i] = call->in[i - 1];

    nfi_cuda_queue *queue = nfi_cuda_queue_of(call);
    if (!queue->pointwise_plans)
        queue->pointwise_plans = calloc(1 << REMEMBERED_BITS, sizeof(pointwise_plan));
    if (!queue->pointwise_plans)
        return nfi_fail(call->error, NF_ERR_MEMORY, "out of host memory while planning %s", nfi_ops[call->op].name);
    pointwise_plan *plan = &queue->pointwise_plans[place_of(call->op, views[0])];
    if (!fits(plan, call->op, views, count))
        NFI_TRY(make_plan(call, views, count, plan));

    nfi_pointwise_params *params = &plan->params;
    for (int i = 0; i < count; i++)
        params->data[i] = views[i]->data;
    params->p = call->attrs.scalars.p;
    params->q = call->attrs.scalars.q;
    params->fault = call->guard == NFI_GUARD_NONE ? NULL : nfi_cuda_fault_flag(call);
    params->zero_on_fault = call->guard == NFI_GUARD_ZERO;
    return nfi_cuda_launch_function(call, plan->function, plan->grid, params);
}
