#include "cuda/families.h"
#include "cuda/layout.h"
#include "sample_tokens_params.h"

#include <float.h>
#include <math.h>

nf_status nfi_cuda_sample_tokens(const nfi_call *call) {
    const nfi_view *logits = call->in[0], *key = call->in[1];
    const nfi_sample_tokens_params params = {
        .out = call->out[0]->data,
        .logits = logits->data,
        .key = nfi_data_of(key),
        .top_p = call->attrs.sampling.top_p,
        .temperature = (float)call->attrs.sampling.temperature,
        .coldness = key ? (float)fmin(1 / call->attrs.sampling.temperature, FLT_MAX) : 0,
        .vocabulary = (int)nfi_view_width(logits),
        .top_k = (int)call->attrs.sampling.top_k,
    };
    nfi_cuda_kernel kernel = {.file = "sample_tokens.cu", .entry = "sample_tokens"};
    nfi_cuda_define_type(&kernel, "DTYPE", logits->dtype);
    nfi_cuda_define(&kernel, "DRAWS", key != NULL);
    const nfi_cuda_grid grid = {.blocks = nfi_view_rows(logits), .threads = NFI_SAMPLE_THREADS, .starts_early = true};
    return nfi_cuda_launch(call, &kernel, grid, &params);
}
