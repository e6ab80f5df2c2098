#include "cuda/ops/quant/product.h"

#include "cuda/ops/common/layout.h"
#include "cuda/ops/quant/codes.h"

/* With more rows, unpacking the whole weight first is faster. */
enum { MOST_ROWS = 128, MOST_HOPPER_ROWS = 512 };

enum { MOST_SIDE = 1 << 22, LEAST_SPAN = 32, LEAST_TILE_ROWS = 8, MOST_TILE_ROWS = 64 };

bool nfi_cuda_quant_prefers_tiles(const nfi_call *call) {
    const nfi_cuda_card *card = nfi_cuda_card_of(call);
    const nfi_view *x = call->in[NFI_QUANT_X], *values = call->in[NFI_QUANT_VALUES];
    const int64_t columns = call->attrs.quant.columns, group = call->attrs.quant.group_size;
    return !call->attrs.quant.backwards && !nfi_cuda_mma_refusal(card, x->dtype) &&
           x->dims[0] <= (card->tier == NFI_TIER_HOPPER ? MOST_HOPPER_ROWS : MOST_ROWS) &&
           nfi_max(values->dims[0], columns) <= MOST_SIDE && (group == columns || group % LEAST_SPAN == 0) &&
           nfi_aligned_vector(8, columns, &x, 1) == 8 &&
           nfi_aligned_vector(NFI_VECTOR_BYTES, values->dims[1], &values, 1) == NFI_VECTOR_BYTES;
}

int nfi_cuda_quant_tile_rows(const nfi_call *call) {
    return (int)nfi_min(nfi_max(nfi_ceil_pow2(call->in[NFI_QUANT_X]->dims[0]), LEAST_TILE_ROWS), MOST_TILE_ROWS);
}

void nfi_cuda_define_quant_product(nfi_cuda_kernel *kernel, const nfi_call *call, int longest_span) {
    const int64_t columns = call->attrs.quant.columns, group = call->attrs.quant.group_size;
    int span = longest_span;
    while (group != columns && group % span != 0)
        span /= 2;
    nfi_cuda_define_type(kernel, "DTYPE", call->in[NFI_QUANT_X]->dtype);
    nfi_cuda_define_quantized(kernel, call->in[NFI_QUANT_VALUES], call->in[NFI_QUANT_SCALES]);
    nfi_cuda_define(kernel, "ZERO_POINTS", call->in[NFI_QUANT_ZERO_POINTS] != NULL);
    nfi_cuda_define(kernel, "WIDTH", columns);
    nfi_cuda_define(kernel, "GROUP", group);
    nfi_cuda_define(kernel, "SPAN", span);
}

nf_status nfi_cuda_quant_params(const nfi_call *call, int splits, nfi_scratch *scratch,
                                nfi_quant_product_params *params) {
    const nfi_view *out = call->out[NFI_QUANT_Y];
    *params = (nfi_quant_product_params){
        .out = out->data,
        .x = call->in[NFI_QUANT_X]->data,
        .values = call->in[NFI_QUANT_VALUES]->data,
        .scales = call->in[NFI_QUANT_SCALES]->data,
        .zero_points = nfi_data_of(call->in[NFI_QUANT_ZERO_POINTS]),
        .bias = nfi_data_of(call->in[NFI_QUANT_BIAS]),
        .rows = (int)out->dims[0],
        .outputs = (int)out->dims[1],
        .splits = splits,
        .aligned = nfi_aligned_vector(4, out->dims[1], &out, 1) == 4,
        .settled = call->attrs.quant.settled,
    };
    if (splits == 1)
        return NF_OK;
    const int64_t partials = splits * out->dims[0] * nfi_round_up(out->dims[1], 4);
    params->partials = nfi_scratch_alloc(scratch, (size_t)partials * sizeof(float));
    return params->partials ? NF_OK : call->error->status;
}

nf_status nfi_cuda_quant_sum(const nfi_call *call, const nfi_quant_product_params *params) {
    if (params->splits == 1)
        return NF_OK;
    nfi_cuda_kernel kernel = {.file = "kernels/quant/product_sum.cu", .entry = "quant_product_sum"};
    nfi_cuda_define_type(&kernel, "DTYPE", call->in[NFI_QUANT_X]->dtype);
    const nfi_cuda_grid grid = {
        .blocks = nfi_ceil_div(params->rows * nfi_ceil_div(params->outputs, 4), NFI_QUANT_SUM_THREADS),
        .threads = NFI_QUANT_SUM_THREADS,
        .starts_early = true,
    };
    return nfi_cuda_launch(call, &kernel, grid, params);
}
