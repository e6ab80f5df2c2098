#include "cuda/ops/decode/matvec.h"

#include "base/integer.h"
#include "cuda/ops/common/layout.h"
#include "cuda/ops/families.h"
#include "cuda/ops/quant/codes.h"
#include "kernels/decode/matvec_params.h"
#include "primitives/decode.h"

_Static_assert(NFI_MATVEC_LAYER_NORM == 1 + NFI_ORDINAL(NF_FUSED_LAYER_NORM) &&
                   NFI_MATVEC_RMS_NORM == 1 + NFI_ORDINAL(NF_FUSED_RMS_NORM) &&
                   NFI_MATVEC_GELU_ERF == 1 + NFI_ORDINAL(NF_ACTIVATION_GELU_ERF) &&
                   NFI_MATVEC_GELU_TANH == 1 + NFI_ORDINAL(NF_ACTIVATION_GELU_TANH) &&
                   NFI_MATVEC_SWIGLU == 1 + NFI_ORDINAL(NF_ACTIVATION_SWIGLU),
               "the kernel counts the choices from 1, and takes 0 for none");

enum { BLOCK_THREADS = 128, VECTORS_IN_FLIGHT = 8 /* for each thread */ };
enum { LEAST_QUANT_CHUNK = 8 };
enum { RESIDENT_THREADS = 512, BYTES_IN_FLIGHT = 64 << 10 }; /* for each multiprocessor */

/* Below this, a plain product is not worth compiling a kernel for. */
enum { LEAST_WEIGHT_ELEMENTS = 1 << 18 };

typedef struct {
    int vec, team, threads, lines;
    int64_t tasks; /* the turns of all the blocks */
    int64_t most_blocks;
} matvec_plan;

/* Whether the tensor cores take a quantised weight in chunks of `vec` columns: four of those must lie in one group. */
static bool fits_mma(const nfi_call *call, int vec) {
    const nfi_view *x = call->in[NFI_MATVEC_X];
    const int64_t group = call->attrs.matvec.group_size;
    return nfi_is_half(x->dtype) && !nfi_cuda_mma_refusal(nfi_cuda_card_of(call), NF_F16) &&
           (group == nfi_view_width(x) || group % (4 * vec) == 0);
}

/* The columns of a chunk: 16 bytes of the weight, if its groups and the registers for x allow. */
static int chunk_columns(const nfi_call *call, int wanted) {
    const nfi_view *x = call->in[NFI_MATVEC_X], *weight = call->in[NFI_MATVEC_WEIGHT];
    if (!call->in[NFI_MATVEC_SCALES])
        return NFI_VECTOR_BYTES / nfi_element_bytes(x);
    int vec = (int)nfi_min(NFI_VECTOR_BYTES * nfi_view_width(x) / weight->dims[1], wanted);
    while (nfi_view_width(x) % vec != 0 || call->attrs.matvec.group_size % vec != 0 ||
           (fits_mma(call, LEAST_QUANT_CHUNK) && !fits_mma(call, vec)))
        vec /= 2;
    return vec;
}

/* There are enough blocks to keep memory busy and no more, which leaves room for the next kernel to start fetching. */
static matvec_plan plan_for(const nfi_call *call) {
    const nfi_view *x = call->in[NFI_MATVEC_X];
    const bool quantized = call->in[NFI_MATVEC_SCALES];
    const int64_t rows = nfi_view_rows(x);
    const int share = (rows <= 2 ? 4 : 2) * NFI_VECTOR_BYTES / nfi_element_bytes(x); /* of a row, for a thread */
    const int vec = chunk_columns(call, share);
    const int64_t vectors = nfi_view_width(x) / vec, wanted_chunks = share / vec;
    const int64_t team = nfi_min(nfi_round_up(nfi_ceil_div(vectors, wanted_chunks), NFI_WARP), RESIDENT_THREADS);
    const int64_t chunks = nfi_ceil_div(vectors, team), teams = nfi_max(BLOCK_THREADS / team, 1);
    const int64_t in_flight = VECTORS_IN_FLIGHT / (quantized && rows > 1 ? 2 : 1);
    const int64_t lines = rows * chunks > 4 ? 2 : nfi_max(in_flight / nfi_ceil_pow2(chunks), 2);
    const int64_t block_bytes = teams * team * lines * chunks * NFI_VECTOR_BYTES;
    return (matvec_plan){.vec = vec,
                         .team = (int)team,
                         .threads = (int)(teams * team),
                         .lines = (int)lines,
                         .tasks = nfi_ceil_div(call->in[NFI_MATVEC_WEIGHT]->dims[0], teams * lines),
                         .most_blocks =
                             nfi_max(BYTES_IN_FLIGHT / block_bytes, 1) * nfi_cuda_card_of(call)->multiprocessors};
}

static nfi_cuda_kernel quantized_kernel(const nfi_call *call, const matvec_plan *plan) {
    nfi_cuda_kernel kernel = {.file = "kernels/quant/matvec.cu", .entry = "quant_matvec"};
    nfi_cuda_define_quantized(&kernel, call->in[NFI_MATVEC_WEIGHT], call->in[NFI_MATVEC_SCALES]);
    nfi_cuda_define(&kernel, "ZERO_POINTS", call->in[NFI_MATVEC_ZERO_POINTS] != NULL);
    nfi_cuda_define(&kernel, "GROUP", call->attrs.matvec.group_size);
    nfi_cuda_define(&kernel, "RAGGED", call->in[NFI_MATVEC_WEIGHT]->dims[0] % plan->lines != 0);
    nfi_cuda_define(&kernel, "MMA", fits_mma(call, plan->vec));
    return kernel;
}

nf_status nfi_cuda_matvec(const nfi_call *call) {
    const nfi_view *x = call->in[NFI_MATVEC_X];
    const nfi_matvec_params params = {
        .out = call->out[NFI_MATVEC_Y]->data,
        .x = x->data,
        .weight = call->in[NFI_MATVEC_WEIGHT]->data,
        .bias = nfi_data_of(call->in[NFI_MATVEC_BIAS]),
        .gain = nfi_data_of(call->in[NFI_MATVEC_GAIN]),
        .shift = nfi_data_of(call->in[NFI_MATVEC_SHIFT]),
        .residual = nfi_data_of(call->in[NFI_MATVEC_RESIDUAL]),
        .outputs = (int)nfi_view_width(call->out[NFI_MATVEC_Y]),
        .eps = (float)call->attrs.matvec.eps,
        .settled = call->attrs.matvec.settled,
        .scales = nfi_data_of(call->in[NFI_MATVEC_SCALES]),
        .zero_points = nfi_data_of(call->in[NFI_MATVEC_ZERO_POINTS]),
    };
    const matvec_plan plan = plan_for(call);
    const bool loops = plan.tasks > plan.most_blocks;
    nfi_cuda_kernel kernel = {.file = "kernels/decode/matvec.cu", .entry = "matvec"};
    if (params.scales)
        kernel = quantized_kernel(call, &plan);
    nfi_cuda_define_type(&kernel, "DTYPE", x->dtype);
    nfi_cuda_define(&kernel, "VEC", plan.vec);
    nfi_cuda_define(&kernel, "ROWS", nfi_view_rows(x));
    nfi_cuda_define(&kernel, "WIDTH", nfi_view_width(x));
    nfi_cuda_define(&kernel, "NORM", 1 + NFI_ORDINAL(call->attrs.matvec.norm));
    nfi_cuda_define(&kernel, "GAIN", params.gain != NULL);
    nfi_cuda_define(&kernel, "SHIFT", params.shift != NULL);
    nfi_cuda_define(&kernel, "ACTIVATION", 1 + NFI_ORDINAL(call->attrs.matvec.activation));
    nfi_cuda_define(&kernel, "TEAM", plan.team);
    nfi_cuda_define(&kernel, "THREADS", plan.threads);
    nfi_cuda_define(&kernel, "LINES", plan.lines);
    nfi_cuda_define(&kernel, "RESIDENT", RESIDENT_THREADS / plan.threads);
    nfi_cuda_define(&kernel, "LOOPS", loops);
    nfi_cuda_grid grid = {.blocks = plan.tasks, .threads = plan.threads, .starts_early = true, .why = "few rows"};
    if (loops) {
        int resident;
        NFI_TRY(nfi_cuda_resident(call, &kernel, grid, &resident));
        grid.blocks = nfi_ceil_div(plan.tasks, nfi_ceil_div(plan.tasks, nfi_min(plan.most_blocks, resident)));
    }
    return nfi_cuda_launch(call, &kernel, grid, &params);
}

/* The same work as a MATVEC call, which points to *weight. */
static nfi_call as_matvec(const nfi_call *call, nfi_view *weight) {
    nfi_call matvec = *call;
    *weight = *call->in[NFI_MATMUL_B];
    matvec.in[NFI_MATVEC_WEIGHT] = weight;
    matvec.attrs = (nfi_attrs){.matvec = {.eps = 0}};
    if (call->op == NFI_OP_MATMUL)
        nfi_view_transpose(weight, 0, 1);
    else
        matvec.attrs.matvec.activation =
            call->attrs.gelu_form == NF_GELU_TANH ? NF_ACTIVATION_GELU_TANH : NF_ACTIVATION_GELU_ERF;
    return matvec;
}

bool nfi_cuda_is_matvec(const nfi_call *call) {
    if (call->in[NFI_MATMUL_B]->ndim != 2 || nfi_view_numel(call->in[NFI_MATMUL_B]) < LEAST_WEIGHT_ELEMENTS ||
        call->out[NFI_LINEAR_PRE] || call->out[NFI_MATMUL_Y]->dtype != call->in[NFI_MATMUL_A]->dtype)
        return false;
    nfi_view weight;
    const nfi_call matvec = as_matvec(call, &weight);
    return nfi_matvec_fits(matvec.in, 0);
}

nf_status nfi_cuda_as_matvec(const nfi_call *call) {
    nfi_view weight;
    const nfi_call matvec = as_matvec(call, &weight);
    return nfi_cuda_matvec(&matvec);
}
