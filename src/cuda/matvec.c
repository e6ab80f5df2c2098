#include "cuda/matvec.h"

#include "core/decode.h"
#include "cuda/families.h"
#include "cuda/layout.h"
#include "matvec_params.h"

#include <stdlib.h>

_Static_assert((int)NFI_MATVEC_LAYER_NORM == NF_FUSED_LAYER_NORM && (int)NFI_MATVEC_RMS_NORM == NF_FUSED_RMS_NORM &&
                   (int)NFI_MATVEC_GELU_ERF == NF_FUSED_GELU_ERF && (int)NFI_MATVEC_GELU_TANH == NF_FUSED_GELU_TANH &&
                   (int)NFI_MATVEC_SWIGLU == NF_FUSED_SWIGLU,
               "the kernel takes the public numbers");

enum { MOST_TEAM_WARPS = 16, BLOCK_THREADS = 128, BYTES_IN_FLIGHT = 64 << 10 /* for each multiprocessor */ };

/* Below this, a plain product is not worth compiling a kernel for. */
enum { LEAST_WEIGHT_ELEMENTS = 1 << 18 };

static int knob(const char *name, int otherwise) {
    const char *text = getenv(name);
    return text ? atoi(text) : otherwise;
}

typedef struct {
    int team, chunks, threads, lines;
} matvec_plan;

static matvec_plan plan_for(const nfi_view *x) {
    const int64_t vectors = nfi_view_width(x) * nfi_element_bytes(x) / NFI_VECTOR_BYTES;
    const int64_t wanted_chunks = nfi_view_rows(x) <= 2 ? knob("NF_TRY_CHUNKS", 4) : 2;
    matvec_plan plan = {.team =
                            NFI_WARP * (int)nfi_min(nfi_ceil_div(vectors, NFI_WARP * wanted_chunks), MOST_TEAM_WARPS)};
    plan.chunks = (int)nfi_ceil_div(vectors, plan.team);
    plan.threads = plan.team * (int)nfi_max(knob("NF_TRY_BLOCK", BLOCK_THREADS) / plan.team, 1);
    plan.lines = nfi_view_rows(x) * plan.chunks > 4
                     ? 2
                     : (int)nfi_max(nfi_ceil_pow2(knob("NF_TRY_LOADS", 16) / plan.chunks + 1) / 2, 2);
    plan.lines = (int)nfi_min(plan.lines, nfi_view_rows(x) == 1 ? 16 : 4);
    return plan;
}

/* Enough blocks to keep memory busy and no more, which leaves room for the next kernel to start fetching. */
static int64_t count_blocks(const nfi_call *call, matvec_plan plan, int resident) {
    const int64_t lines = call->in[NFI_MATVEC_WEIGHT]->dims[0], block_lines = plan.threads / plan.team * plan.lines;
    const int64_t block_bytes = (int64_t)plan.threads * plan.lines * plan.chunks * NFI_VECTOR_BYTES;
    const int64_t wanted = nfi_max(knob("NF_TRY_FLIGHT", BYTES_IN_FLIGHT >> 10) * 1024 / block_bytes, 1) *
                           nfi_cuda_card_of(call)->multiprocessors;
    const int64_t tasks = nfi_ceil_div(lines, block_lines);
    return nfi_ceil_div(tasks, nfi_ceil_div(tasks, nfi_min(wanted, resident)));
}

nf_status nfi_cuda_matvec(const nfi_call *call) {
    const nfi_view *x = call->in[NFI_MATVEC_X];
    const nfi_matvec_params params = {
        .out = call->out[0]->data,
        .x = x->data,
        .weight = call->in[NFI_MATVEC_WEIGHT]->data,
        .bias = nfi_data_of(call->in[NFI_MATVEC_BIAS]),
        .gain = nfi_data_of(call->in[NFI_MATVEC_GAIN]),
        .shift = nfi_data_of(call->in[NFI_MATVEC_SHIFT]),
        .residual = nfi_data_of(call->in[NFI_MATVEC_RESIDUAL]),
        .outputs = (int)nfi_view_width(call->out[0]),
        .eps = (float)call->attrs.matvec.eps,
        .settled = call->attrs.matvec.settled,
    };
    const matvec_plan plan = plan_for(x);
    nfi_cuda_kernel kernel = {.file = "matvec.cu", .entry = "matvec"};
    nfi_cuda_define_type(&kernel, "DTYPE", x->dtype);
    nfi_cuda_define(&kernel, "ROWS", nfi_view_rows(x));
    nfi_cuda_define(&kernel, "WIDTH", nfi_view_width(x));
    nfi_cuda_define(&kernel, "NORM", call->attrs.matvec.norm);
    nfi_cuda_define(&kernel, "GAIN", params.gain != NULL);
    nfi_cuda_define(&kernel, "SHIFT", params.shift != NULL);
    nfi_cuda_define(&kernel, "ACTIVATION", call->attrs.matvec.activation);
    nfi_cuda_define(&kernel, "TEAM", plan.team);
    nfi_cuda_define(&kernel, "THREADS", plan.threads);
    nfi_cuda_define(&kernel, "LINES", plan.lines);
    nfi_cuda_define(&kernel, "RESIDENT", nfi_max(knob("NF_TRY_RESIDENT", 512) / plan.threads, 1));
    nfi_cuda_grid grid = {.threads = plan.threads, .starts_early = knob("NF_TRY_EARLY", 1), .why = "few rows"};
    int resident;
    NFI_TRY(nfi_cuda_resident(call, &kernel, grid, &resident));
    grid.blocks = count_blocks(call, plan, resident);
    return nfi_cuda_launch(call, &kernel, grid, &params);
}

/* The same work as a MATVEC call, which points to *weight. */
static nfi_call as_matvec(const nfi_call *call, nfi_view *weight) {
    nfi_call matvec = *call;
    *weight = *call->in[1];
    matvec.in[NFI_MATVEC_WEIGHT] = weight;
    matvec.attrs = (nfi_attrs){.matvec = {.eps = 0}};
    if (call->op == NFI_OP_MATMUL)
        nfi_view_transpose(weight, 0, 1);
    else
        matvec.attrs.matvec.activation = call->attrs.gelu_form == NF_GELU_TANH ? NF_FUSED_GELU_TANH : NF_FUSED_GELU_ERF;
    return matvec;
}

bool nfi_cuda_is_matvec(const nfi_call *call) {
    if (call->in[1]->ndim != 2 || nfi_view_numel(call->in[1]) < LEAST_WEIGHT_ELEMENTS || call->out[1] ||
        call->out[0]->dtype != call->in[0]->dtype)
        return false;
    nfi_view weight;
    const nfi_call matvec = as_matvec(call, &weight);
    return nfi_matvec_fits(matvec.in);
}

nf_status nfi_cuda_as_matvec(const nfi_call *call) {
    nfi_view weight;
    const nfi_call matvec = as_matvec(call, &weight);
    return nfi_cuda_matvec(&matvec);
}
