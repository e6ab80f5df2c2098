#include "cuda/families.h"
#include "cuda/layout.h"
#include "generate_params.h"

static nfi_generate_params params_for(const nfi_call *call, const nfi_view *key) {
    return (nfi_generate_params){
        .out = call->out[0]->data,
        .key = nfi_data_of(key),
        .count = nfi_view_numel(call->out[0]),
        .p = call->attrs.scalars.p,
        .q = call->attrs.scalars.q,
    };
}

static nf_status launch(const nfi_call *call, const char *entry, nfi_generate_params params, int per_thread, int vec) {
    nfi_cuda_kernel kernel = {.file = "generate.cu", .entry = entry};
    nfi_cuda_define_operand(&kernel, "DTYPE", call->out[0]);
    nfi_cuda_define(&kernel, "VEC", vec);
    const nfi_cuda_grid grid = {
        .blocks = nfi_ceil_div(params.count, (int64_t)NFI_GENERATE_THREADS * per_thread),
        .threads = NFI_GENERATE_THREADS,
    };
    return nfi_cuda_launch(call, &kernel, grid, &params);
}

nf_status nfi_cuda_arange(const nfi_call *call) {
    return launch(call, "arange", params_for(call, NULL), NFI_ARANGE_ELEMENTS, 1);
}

nf_status nfi_cuda_random_key(const nfi_call *call) {
    return launch(call, "random_key", params_for(call, call->out[1]), 1, 1);
}

nf_status nfi_cuda_sample(const nfi_call *call) {
    const char *entry = call->op == NFI_OP_UNIFORM ? "uniform" : "normal";
    return launch(call, entry, params_for(call, call->in[0]), NFI_SAMPLE_ELEMENTS, 1);
}

nf_status nfi_cuda_dropout(const nfi_call *call) {
    const nfi_view *const operands[] = {call->in[0], call->out[0]};
    nfi_generate_params params = params_for(call, call->in[1]);
    params.in = call->in[0]->data;
    params.q = params.p < 1 ? 1 / (1 - params.p) : 0;
    const int vec = nfi_aligned_vector(nfi_full_vector(operands, 1), params.count, operands, NFI_COUNT(operands));
    return launch(call, "dropout", params, NFI_DROPOUT_ELEMENTS, vec);
}
