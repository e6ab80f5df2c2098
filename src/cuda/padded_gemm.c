#include "cuda/padded_gemm.h"

#include "cuda/layout.h"

/* Below these, the copies take longer than the slow kernel loses. */
enum { LEAST_SIDE = 128, LEAST_WORK = 1 << 27 };

/* The rows of a and out are copied a band at a time, which bounds the memory. */
enum { BAND_ELEMENTS = 1 << 27, BAND_MULTIPLE = 256, ROW_MULTIPLE = 64 };

static bool is_aligned(const nfi_gemm_matrix *x, nf_dtype dtype) {
    return ((uintptr_t)x->data | (uintptr_t)x->leading * nf_dtype_size(dtype)) % NFI_VECTOR_BYTES == 0;
}

bool nfi_cuda_gemm_wants_padding(const nfi_gemm *g) {
    return nfi_is_half(g->dtype) && g->batch == 1 && !g->gelu && !g->row_sums &&
           nfi_min(nfi_min(g->m, g->n), g->k) >= LEAST_SIDE &&
           (double)g->m * (double)g->n * (double)g->k >= LEAST_WORK &&
           !(is_aligned(&g->a, g->dtype) && is_aligned(&g->b, g->dtype) && is_aligned(&g->out, g->out_dtype));
}

/* The matrix as it lies in memory. */
static nfi_view view_of(const nfi_gemm_matrix *x, nf_dtype dtype, int64_t rows, int64_t columns) {
    nfi_view view =
        nfi_view_dense(x->data, dtype, NF_DIMS(x->transposed ? columns : rows, x->transposed ? rows : columns));
    view.strides[0] = x->leading;
    return view;
}

/* Moves the matrix to scratch, unless it is aligned. Its values come along if they are `read`. */
static nf_status align(nfi_scratch *scratch, nfi_gemm_matrix *x, nf_dtype dtype, int64_t rows, int64_t columns,
                       bool read) {
    if (is_aligned(x, dtype))
        return NF_OK;
    const nfi_view from = view_of(x, dtype, rows, columns);
    x->leading = nfi_round_up(from.dims[1], ROW_MULTIPLE);
    x->data = nfi_scratch_alloc(scratch, nf_dtype_size(dtype) * from.dims[0] * x->leading);
    if (!x->data)
        return scratch->call->error->status;
    const nfi_view to = view_of(x, dtype, rows, columns);
    return read ? nfi_call_copy(scratch->call, &to, &from) : NF_OK;
}

static void skip_rows(nfi_gemm_matrix *x, nf_dtype dtype, int64_t rows) {
    x->data = (char *)x->data + rows * (x->transposed ? 1 : x->leading) * (int64_t)nf_dtype_size(dtype);
}

static nf_status run_band(nfi_scratch *scratch, nfi_gemm band, bool *ran) {
    const nfi_view out = view_of(&band.out, band.out_dtype, band.m, band.n);
    NFI_TRY(align(scratch, &band.a, band.dtype, band.m, band.k, true));
    NFI_TRY(align(scratch, &band.out, band.out_dtype, band.m, band.n, band.accumulate));
    NFI_TRY(nfi_cuda_gemm(scratch->call, &band, ran));
    const nfi_view result = view_of(&band.out, band.out_dtype, band.m, band.n);
    return *ran && result.data != out.data ? nfi_call_copy(scratch->call, &out, &result) : NF_OK;
}

nf_status nfi_cuda_padded_gemm(const nfi_call *call, const nfi_gemm *gemm, bool *ran) {
    const int64_t step = nfi_round_up(nfi_ceil_div(BAND_ELEMENTS, nfi_max(gemm->n, gemm->k)), BAND_MULTIPLE);
    nfi_scratch for_b = {.call = call};
    nfi_gemm band = *gemm;
    nf_status status = align(&for_b, &band.b, band.dtype, band.k, band.n, true);
    *ran = true;
    for (int64_t row = 0; row < gemm->m && status == NF_OK && *ran; row += step) {
        nfi_scratch scratch = {.call = call};
        band.m = nfi_min(step, gemm->m - row);
        status = run_band(&scratch, band, ran);
        nfi_scratch_free(&scratch);
        skip_rows(&band.a, band.dtype, band.m);
        skip_rows(&band.out, band.out_dtype, band.m);
        if (status == NF_OK && !*ran && row > 0 && gemm->accumulate)
            status = nfi_fail(call->error, NF_ERR_BACKEND,
                              "%s: cuBLASLt has an algorithm for only part of a product; update cuBLAS",
                              nfi_ops[call->op].name);
    }
    nfi_scratch_free(&for_b);
    return status;
}
