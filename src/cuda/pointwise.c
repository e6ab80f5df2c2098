#include "cuda/families.h"
#include "cuda/layout.h"
#include "pointwise_params.h"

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

nf_status nfi_cuda_pointwise(const nfi_call *call) {
    static const char *const type_names[] = {"OUT", "IN_A", "IN_B", "IN_C"};
    static const char *const access_names[] = {NULL, "ACCESS_A", "ACCESS_B", "ACCESS_C"};
    const int count = 1 + nfi_ops[call->op].arity;
    const nfi_view *views[NFI_AXES_OPERANDS] = {call->out[0]};
    for (int i = 1; i < count; i++)
        views[i] = call->in[i - 1];

    const nfi_loop loop = nfi_loop_over(views, count);
    const int inner = loop.ndim - 1;
    const int vec = choose_vector(&loop, views, count), unroll = choose_unroll(call->in[0], vec);
    const int threads = 128;
    nfi_pointwise_params params = {
        .p = call->attrs.scalars.p,
        .q = call->attrs.scalars.q,
        .fault = call->guard == NFI_GUARD_NONE ? NULL : nfi_cuda_fault_flag(call),
        .zero_on_fault = call->guard == NFI_GUARD_ZERO,
        .tail = (int)(loop.dims[inner] % vec),
        .nest = nfi_axes_of(&loop, count, vec),
    };
    for (int i = 0; i < count; i++) {
        params.data[i] = nfi_data_of(views[i]);
        params.steps[i] = loop.strides[i][inner];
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
    const nfi_cuda_grid grid = {
        .blocks = nfi_max(nfi_ceil_div(params.nest.items, (int64_t)threads * unroll), 1),
        .threads = threads,
        .why = vec > 1 ? "the output takes whole vectors" : "the output is strided, ragged or misaligned",
    };
    return nfi_cuda_launch(call, &kernel, grid, &params);
}
