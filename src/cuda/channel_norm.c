/* Batch norm and group norm. Each direction is a pass that sums, a small kernel that finishes the sums, and a pass that
 * applies them. */
#include "channel_norm_params.h"
#include "core/image.h"
#include "cuda/families.h"
#include "cuda/layout.h"

_Static_assert((int)NFI_CHANNEL_MEAN == (int)NFI_STAT_MEAN && (int)NFI_CHANNEL_SCALE == (int)NFI_STAT_SCALE &&
                   (int)NFI_CHANNEL_INVERSE_SIGMA == (int)NFI_STAT_INVERSE_SIGMA &&
                   (int)NFI_CHANNEL_SHIFT == (int)NFI_STAT_SHIFT,
               "the kernels write the op's statistics");

enum {
    LEAST_VECTORS = 4 /* for a thread, which has that many in flight */,
    LINE_BYTES = 128,
    MOMENTS = 3,
    GRADIENT_SUMS = 2
};

typedef struct {
    nfi_scratch *scratch;
    nfi_channel_norm_params params;
    nf_dtype x_dtype;
    int vec, lanes;
} norm_launch;

/* `images` are dense, and start with x. */
static norm_launch plan(nfi_scratch *scratch, const nfi_view *const *images, int count) {
    const nfi_channel_norm *norm = &scratch->call->attrs.channel_norm;
    const nfi_norm_shape shape = nfi_norm_shape_of(images[0], norm);
    const bool planar = shape.inner > 1;
    norm_launch launch = {.scratch = scratch,
                          .params = {.x = images[0]->data,
                                     .sets = shape.sets,
                                     .rows = shape.rows,
                                     .channels = shape.channels,
                                     .inner = shape.inner,
                                     .group = shape.group,
                                     .eps = norm->eps,
                                     .momentum = norm->momentum,
                                     .eval = norm->eval},
                          .x_dtype = images[0]->dtype};
    launch.vec =
        nfi_aligned_vector(nfi_full_vector(images, count), planar ? shape.inner : shape.channels, images, count);
    const int64_t across = planar ? shape.channels : shape.channels / launch.vec;
    /* A span is at least a line of the cache, and otherwise narrow, which leaves fewer partial sums. */
    const int most_lanes = (int)nfi_min(LINE_BYTES / (launch.vec * (int)nf_dtype_size(launch.x_dtype)), NFI_WARP);
    launch.lanes = planar ? 1 : (int)nfi_min(nfi_ceil_pow2(across), most_lanes);
    launch.params.spans = (int)nfi_min(nfi_ceil_div(across, launch.lanes), INT32_MAX);
    return launch;
}

static nfi_cuda_kernel pass_kernel(const norm_launch *launch, const char *entry) {
    nfi_cuda_kernel kernel = {.file = "channel_norm.cu", .entry = entry};
    nfi_cuda_define_type(&kernel, "X", launch->x_dtype);
    nfi_cuda_define(&kernel, "VEC", launch->vec);
    nfi_cuda_define(&kernel, "TEAM", launch->lanes);
    nfi_cuda_define(&kernel, "PLANAR", launch->params.inner > 1);
    return kernel;
}

/* One wave of blocks, where the shape allows. A pass that sums leaves `sums` values for each part of each channel. */
static nf_status run_pass(norm_launch *launch, const nfi_cuda_kernel *kernel, int sums) {
    const nfi_call *call = launch->scratch->call;
    nfi_channel_norm_params *params = &launch->params;
    nfi_cuda_grid grid = {.threads = NFI_CHANNEL_THREADS, .starts_early = true};
    int resident = 0;
    NFI_TRY(nfi_cuda_resident(call, kernel, grid, &resident));
    const int64_t vectors = params->rows * (params->inner > 1 ? params->inner / launch->vec : 1);
    const int64_t bands = params->sets * params->spans;
    params->parts = (int)nfi_min(nfi_ceil_div(vectors, (int64_t)NFI_CHANNEL_THREADS / launch->lanes * LEAST_VECTORS),
                                 nfi_max(resident / bands, 1));
    grid.blocks = bands * params->parts;
    if (sums) {
        const size_t values = (size_t)(params->sets * params->channels * params->parts * sums);
        params->partials =
            nfi_scratch_alloc(launch->scratch, values * nf_dtype_size(nfi_compute_dtype(launch->x_dtype)));
        if (!params->partials)
            return call->error->status;
    }
    return nfi_cuda_launch(call, kernel, grid, params);
}

/* `vectors` are the weight, the bias and the running mean, or their like. It has a block for each group, and `extra`.
 */
static nf_status finish_sums(norm_launch *launch, const char *entry, const nfi_view *const vectors[3], int64_t extra) {
    nfi_channel_norm_params *params = &launch->params;
    nfi_cuda_kernel kernel = {.file = "channel_norm_finish.cu", .entry = entry};
    nfi_cuda_define_type(&kernel, "X", nfi_compute_dtype(launch->x_dtype));
    nfi_cuda_define_operand(&kernel, "WEIGHT", vectors[0]);
    nfi_cuda_define_operand(&kernel, "BIAS", vectors[1]);
    nfi_cuda_define_operand(&kernel, "RUNNING", vectors[2]);
    params->weight = nfi_data_of(vectors[0]);
    params->bias = nfi_data_of(vectors[1]);
    const nfi_cuda_grid grid = {.blocks = params->sets * params->channels / params->group + extra,
                                .threads = NFI_CHANNEL_FINISH_THREADS,
                                .starts_early = true};
    return nfi_cuda_launch(launch->scratch->call, &kernel, grid, params);
}

static nf_status normalise(const nfi_call *call, nfi_scratch *scratch) {
    const nfi_channel_norm *norm = &call->attrs.channel_norm;
    const nfi_view *y = call->out[0];
    nfi_view x, residual;
    NFI_TRY(nfi_image_input(scratch, call->in[0], call->in[0]->dtype, norm->channels_last, &x));
    NFI_TRY(nfi_image_input(scratch, call->in[3], y->dtype, norm->channels_last, &residual));
    norm_launch launch = plan(scratch, (const nfi_view *[]){&x, y, &residual}, call->in[3] ? 3 : 2);
    launch.params.other = residual.data;
    launch.params.result = y->data;
    launch.params.stats = call->out[1]->data;
    launch.params.fault = nfi_cuda_fault_flag(call);
    for (int i = 0; i < 2 && call->in[4]; i++) {
        launch.params.running[i] = call->in[4 + i]->data;
        launch.params.running_strides[i] = call->in[4 + i]->strides[0];
    }
    nfi_cuda_kernel kernel = pass_kernel(&launch, "channel_moments");
    if (!norm->eval)
        NFI_TRY(run_pass(&launch, &kernel, MOMENTS));
    NFI_TRY(finish_sums(&launch, "channel_statistics", (const nfi_view *[]){call->in[1], call->in[2], call->in[4]}, 0));
    kernel = pass_kernel(&launch, "channel_normalise");
    nfi_cuda_define_operand(&kernel, "Y", y);
    nfi_cuda_define_operand(&kernel, "RESIDUAL", call->in[3] ? y : NULL);
    nfi_cuda_define(&kernel, "RELU", norm->relu);
    return run_pass(&launch, &kernel, 0);
}

nf_status nfi_cuda_channel_norm(const nfi_call *call) {
    return nfi_view_numel(call->in[0]) == 0 ? NF_OK : nfi_cuda_with_scratch(call, normalise);
}

static nf_status differentiate(const nfi_call *call, nfi_scratch *scratch) {
    const nfi_channel_norm *norm = &call->attrs.channel_norm;
    const nfi_view *gate = call->in[3], *dx = call->out[0], *passed = call->out[3];
    nfi_view x, dy;
    NFI_TRY(nfi_image_input(scratch, call->in[1], call->in[1]->dtype, norm->channels_last, &x));
    NFI_TRY(nfi_image_input(scratch, call->in[0], call->in[0]->dtype, norm->channels_last, &dy));
    const nfi_view *const images[] = {&x, &dy, dx, gate, passed};
    norm_launch launch = plan(scratch, images, NFI_COUNT(images));
    nfi_channel_norm_params *params = &launch.params;
    params->other = dy.data;
    params->gate = nfi_data_of(gate);
    params->passed = nfi_data_of(passed);
    params->result = dx->data;
    params->stats = call->in[2]->data;
    params->slopes =
        nfi_scratch_alloc(scratch, (size_t)(2 * params->sets * params->channels) * nfi_element_bytes(call->in[2]));
    if (!params->slopes)
        return call->error->status;

    nfi_cuda_kernel kernel = pass_kernel(&launch, "channel_gradient_sums");
    nfi_cuda_define_operand(&kernel, "Y", &dy);
    nfi_cuda_define_operand(&kernel, "GATE", gate);
    nfi_cuda_define(&kernel, "RELU", norm->relu);
    NFI_TRY(run_pass(&launch, &kernel, GRADIENT_SUMS));
    NFI_TRY(finish_sums(&launch, "channel_slopes", (const nfi_view *[]){call->out[1], call->out[2], NULL},
                        params->channels));
    kernel = pass_kernel(&launch, "channel_differentiate");
    nfi_cuda_define_operand(&kernel, "Y", &dy);
    nfi_cuda_define(&kernel, "RELU", norm->relu && !gate);
    params->other = passed ? passed->data : dy.data;
    return run_pass(&launch, &kernel, 0);
}

nf_status nfi_cuda_channel_norm_backward(const nfi_call *call) {
    return nfi_view_numel(call->in[1]) == 0 ? nfi_norm_zero_gradients(call)
                                            : nfi_cuda_with_scratch(call, differentiate);
}
