#include "cuda/matvec.h"

#include "core/decode.h"
#include "cuda/families.h"
#include "cuda/layout.h"
#include "cuda/runtime.h"
#include "matvec_params.h"

#include <stdlib.h>

_Static_assert((int)NFI_MATVEC_LAYER_NORM == NF_FUSED_LAYER_NORM && (int)NFI_MATVEC_RMS_NORM == NF_FUSED_RMS_NORM &&
                   (int)NFI_MATVEC_GELU_ERF == NF_FUSED_GELU_ERF && (int)NFI_MATVEC_GELU_TANH == NF_FUSED_GELU_TANH &&
                   (int)NFI_MATVEC_SWIGLU == NF_FUSED_SWIGLU,
               "the kernel takes the public numbers");

enum { MOST_TEAM_WARPS = 16, BLOCK_THREADS = 128, BYTES_IN_FLIGHT = 64 << 10 /* for each multiprocessor */ };

/* Below this, a plain product is not worth compiling a kernel for. */
enum { LEAST_WEIGHT_ELEMENTS = 1 << 18 };

enum { MOST_CALLS_AHEAD = 64 };

static int knob(const char *name, int otherwise) {
    const char *text = getenv(name);
    return text ? atoi(text) : otherwise;
}

typedef struct {
    int team, chunks, threads, lines;
} matvec_plan;

static matvec_plan plan_for(const nfi_view *x) {
    const int64_t vectors = nfi_view_width(x) * nfi_element_bytes(x) / NFI_VECTOR_BYTES;
    const int64_t warps =
        nfi_ceil_div(vectors, (int64_t)NFI_WARP * (nfi_view_rows(x) <= 2 ? knob("NF_TRY_CHUNKS", 4) : 2));
    matvec_plan plan = {.team = NFI_WARP * (int)nfi_min(warps, MOST_TEAM_WARPS)};
    plan.chunks = (int)nfi_ceil_div(vectors, plan.team);
    plan.threads = plan.team * (int)nfi_max(knob("NF_TRY_BLOCK", BLOCK_THREADS) / plan.team, 1);
    plan.lines =
        nfi_view_rows(x) * plan.chunks > 4 ? 2 : (int)nfi_max(knob("NF_TRY_LOADS", 8) / nfi_ceil_pow2(plan.chunks), 2);
    return plan;
}

/* Enough blocks to keep memory busy and no more, which leaves room for the next kernel to start fetching. */
static int64_t most_blocks(const nfi_call *call, matvec_plan plan) {
    const int64_t block_bytes = (int64_t)plan.threads * plan.lines * plan.chunks * NFI_VECTOR_BYTES;
    return nfi_max(knob("NF_TRY_FLIGHT", BYTES_IN_FLIGHT >> 10) * 1024 / block_bytes, 1) *
           nfi_cuda_card_of(call)->multiprocessors;
}

static int64_t weight_bytes(const nfi_call *call) {
    return nfi_view_numel(call->in[NFI_MATVEC_WEIGHT]) * nfi_element_bytes(call->in[NFI_MATVEC_WEIGHT]);
}

/* A small product spends most of its time waiting for the one before it, with memory idle. So in a graph it asks L2 for
 * the weights of those to come, at more than the rate at which they are used, until they fill a part of L2. */
static void plan_prefetches(const nfi_call *call, nfi_matvec_prefetch *parts) {
    nfi_cuda_lookahead *ahead = &nfi_cuda_queue_of(call)->lookahead;
    const int64_t window = nfi_cuda_card_of(call)->l2_bytes / 50 * knob("NF_TRY_WINDOW", 0) / 16 * 16,
                  own = weight_bytes(call);
    int64_t skipped = ahead->prefetched = nfi_max(ahead->prefetched - own, 0);
    int64_t wanted = own < window ? nfi_min(own / 32 * 16 * knob("NF_TRY_RATE", 4), window - ahead->prefetched) : 0;
    for (size_t i = 0, part = 0; i < ahead->count && i < MOST_CALLS_AHEAD && part < NFI_MATVEC_PREFETCHES; i++) {
        const nfi_call *later = ahead->calls[i];
        if (later->op != NFI_OP_MATVEC)
            continue;
        const int64_t first = nfi_min(skipped, weight_bytes(later)),
                      bytes = nfi_min(weight_bytes(later) - first, wanted);
        if (bytes > 0)
            parts[part++] = (nfi_matvec_prefetch){(const char *)later->in[NFI_MATVEC_WEIGHT]->data + first, (int)bytes};
        skipped -= first;
        wanted -= bytes;
        ahead->prefetched += bytes;
    }
}

nf_status nfi_cuda_matvec(const nfi_call *call) {
    const nfi_view *x = call->in[NFI_MATVEC_X];
    nfi_matvec_params params = {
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
        .try_step = knob("NF_TRY_STEP", 128),
    };
    plan_prefetches(call, params.prefetches);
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
    const int64_t tasks =
        nfi_ceil_div(call->in[NFI_MATVEC_WEIGHT]->dims[0], (int64_t)plan.threads / plan.team * plan.lines);
    const bool loops = tasks > most_blocks(call, plan) || knob("NF_TRY_LOOPS", 0);
    nfi_cuda_define(&kernel, "LOOPS", loops);
    const bool bulk = !loops && knob("NF_TRY_BULK", 0);
    nfi_cuda_define(&kernel, "BULK", bulk);
    nfi_cuda_define(&kernel, "HINT", knob("NF_TRY_BULK", 0) || knob("NF_TRY_HINT", 0));
    nfi_cuda_lookahead *ahead = &nfi_cuda_queue_of(call)->lookahead;
    if (params.settled && weight_bytes(call) < (int64_t)knob("NF_TRY_SMALL", 99) << 20 &&
        ahead->kept + weight_bytes(call) <= (int64_t)knob("NF_TRY_KEEP", 0) << 20) {
        ahead->kept += weight_bytes(call);
        params.try_keep = knob("NF_TRY_MODE", 1);
    }
    params.try_late = knob("NF_TRY_LATE", 0);
    if (!loops) {
        params.try_delay = knob("NF_TRY_DELAY", 0);
        params.try_spread = (int)(weight_bytes(call) * knob("NF_TRY_SPREAD", 0) >> 20);
    }
    nfi_cuda_define(&kernel, "RESIDENT", nfi_max((loops ? 512 : knob("NF_TRY_RESIDENT", 512)) / plan.threads, 1));
    nfi_cuda_grid grid = {.blocks = tasks, .threads = plan.threads, .starts_early = true, .why = "few rows"};
    if (loops) {
        int resident;
        NFI_TRY(nfi_cuda_resident(call, &kernel, grid, &resident));
        grid.blocks = nfi_ceil_div(tasks, nfi_ceil_div(tasks, nfi_min(most_blocks(call, plan), resident)));
    }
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
