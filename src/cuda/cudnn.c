#include "cuda/cudnn.h"

#include "base/integer.h"
#include "base/log.h"
#include "cuda/cudnn_library.h"
#include "cuda/gemm.h"

#include <stdlib.h>
#include <string.h>

enum { PLANS = 512, MOST_CANDIDATES = 32, ALIGNMENT = 16, MOST_WORKSPACE = 1 << 30 };

/* All that the choice of an algorithm depends on. It has no padding, so memcmp compares it. */
typedef struct {
    int64_t dims[NFI_CONV_OPERANDS][4];
    int32_t stride[2], padding[2], dilation[2];
    int32_t groups, result, dtype, format, math, repeatable, aligned, unused;
} problem;

typedef struct {
    problem key;
    const char *refusal;
    int algorithm;
    size_t workspace;
} plan;

/* Each queue borrows one, since a handle serves one thread at a time. They are never destroyed: making a handle is
 * slow, and destroying one waits for the whole device. */
typedef struct nfi_cudnn_state {
    struct nfi_cudnn_state *next_idle;
    const nfi_device *device;
    int status; /* of making the handle and the descriptors */
    void *handle, *operands[NFI_CONV_OPERANDS], *convolution;
    int64_t planned;
    plan plans[PLANS];
} cudnn_state;

static pthread_mutex_t idle_lock = PTHREAD_MUTEX_INITIALIZER;
static cudnn_state *idle;

/* By the operand that is written. The algorithms are bit sets of those that multiply directly: the FFT and Winograd
 * ones lose digits, and spread a NaN beyond its windows. */
static const struct {
    int a, b;
    unsigned repeatable, atomic;
} passes[NFI_CONV_OPERANDS] = {
    [NFI_CONV_Y] = {NFI_CONV_X, NFI_CONV_WEIGHT, 1 << 0 | 1 << 1 | 1 << 2, 0},
    [NFI_CONV_X] = {NFI_CONV_WEIGHT, NFI_CONV_Y, 1 << 1, 1 << 0},
    [NFI_CONV_WEIGHT] = {NFI_CONV_X, NFI_CONV_Y, 1 << 1, 1 << 0 | 1 << 3},
};

typedef struct {
    const nfi_cudnn_library *cudnn;
    const nfi_cudnn_pass *pass;
    cudnn_state *state;
    const nfi_call *call;
    nfi_conv_operands dense;
    problem key;
} attempt;

void nfi_cudnn_forget_stream(const nfi_cuda_queue *queue) {
    if (queue->cudnn && !queue->cudnn->status)
        (void)nfi_cudnn_open()->set_stream(queue->cudnn->handle, NULL);
}

void nfi_cudnn_release(nfi_cuda_queue *queue) {
    if (!queue->cudnn)
        return;
    nfi_cudnn_forget_stream(queue);
    pthread_mutex_lock(&idle_lock);
    queue->cudnn->next_idle = idle;
    idle = queue->cudnn;
    queue->cudnn = NULL;
    pthread_mutex_unlock(&idle_lock);
}

static cudnn_state *take_idle(const nfi_device *device) {
    pthread_mutex_lock(&idle_lock);
    cudnn_state **link = &idle;
    while (*link && (*link)->device != device)
        link = &(*link)->next_idle;
    cudnn_state *state = *link;
    if (state)
        *link = state->next_idle;
    pthread_mutex_unlock(&idle_lock);
    return state;
}

static cudnn_state *state_new(const nfi_cudnn_library *cudnn, const nfi_device *device) {
    cudnn_state *state = calloc(1, sizeof *state);
    if (!state)
        return NULL;
    state->device = device;
    state->status = cudnn->create(&state->handle);
    nfi_cuda_watch_exit();
    for (int i = 0; i < NFI_CONV_OPERANDS && !state->status; i++)
        state->status = (i == NFI_CONV_WEIGHT ? cudnn->create_filter : cudnn->create_tensor)(&state->operands[i]);
    if (!state->status)
        state->status = cudnn->create_convolution(&state->convolution);
    if (state->status)
        nfi_log(NF_LOG_WARN, "convolutions on %s use im2col and cuBLAS, since cuDNN did not start: %s", device->id,
                cudnn->describe_status(state->status));
    return state;
}

static int math_of(nf_dtype dtype, bool tf32) {
    if (nfi_is_half(dtype))
        return NFI_CUDNN_TENSOR_OP_MATH;
    return dtype == NF_F32 && !tf32 ? NFI_CUDNN_FMA_MATH : NFI_CUDNN_DEFAULT_MATH;
}

/* Atomics on a half type would round at every addition, so those always take a repeatable algorithm. */
static problem problem_of(const nfi_call *call, const nfi_conv_operands *dense) {
    const nfi_window *window = &call->attrs.window;
    const nf_dtype dtype = call->out[0]->dtype;
    problem key = {.groups = window->groups,
                   .result = dense->result,
                   .dtype = dtype,
                   .format = window->channels_last ? NFI_CUDNN_NHWC : NFI_CUDNN_NCHW,
                   .math = math_of(dtype, call->tf32),
                   .repeatable = call->deterministic || nfi_is_half(dtype),
                   .aligned = true};
    memcpy(key.stride, window->stride, sizeof key.stride);
    memcpy(key.padding, window->padding, sizeof key.padding);
    memcpy(key.dilation, window->dilation, sizeof key.dilation);
    for (int i = 0; i < NFI_CONV_OPERANDS; i++) {
        memcpy(key.dims[i], dense->views[i].dims, sizeof key.dims[i]);
        key.aligned &= (uintptr_t)dense->views[i].data % ALIGNMENT == 0;
    }
    return key;
}

/* What cuDNN is not even asked. */
static const char *refusal_of(const attempt *a) {
    const problem *key = &a->key;
    for (int i = 0; i < NFI_CONV_OPERANDS; i++)
        if (nfi_view_numel(&a->dense.views[i]) > INT32_MAX)
            return "cuDNN takes fewer than 2^31 elements";
    for (int i = 0; i < 2; i++) {
        const int64_t padded = key->dims[NFI_CONV_X][2 + i] + 2 * (int64_t)key->padding[i];
        const int64_t extent = (key->dims[NFI_CONV_WEIGHT][2 + i] - 1) * key->dilation[i] + 1;
        if (padded > INT32_MAX)
            return "cuDNN takes lengths below 2^31";
        if ((padded - extent) / key->stride[i] + 1 != key->dims[NFI_CONV_Y][2 + i])
            return "cuDNN needs an output padding below the stride";
    }
    return key->aligned ? NULL : "cuDNN needs operands aligned to 16 bytes";
}

static int describe(const attempt *a) {
    static const int types[] = {[NF_F32] = NFI_CUDNN_FLOAT,
                                [NF_F64] = NFI_CUDNN_DOUBLE,
                                [NF_F16] = NFI_CUDNN_HALF,
                                [NF_BF16] = NFI_CUDNN_BFLOAT16};
    const nfi_cudnn_library *cudnn = a->cudnn;
    const problem *key = &a->key;
    void *convolution = a->state->convolution;
    int status = cudnn->set_stream(a->state->handle, nfi_cuda_stream_of(a->call));
    for (int i = 0; i < NFI_CONV_OPERANDS && !status; i++) {
        const int n = (int)key->dims[i][0], c = (int)key->dims[i][1], h = (int)key->dims[i][2],
                  w = (int)key->dims[i][3];
        if (i == NFI_CONV_WEIGHT)
            status = cudnn->set_filter(a->state->operands[i], types[key->dtype], key->format, n, c, h, w);
        else
            status = cudnn->set_tensor(a->state->operands[i], key->format, types[key->dtype], n, c, h, w);
    }
    if (!status)
        status = cudnn->set_convolution(convolution, key->padding[0], key->padding[1], key->stride[0], key->stride[1],
                                        key->dilation[0], key->dilation[1], NFI_CUDNN_CROSS_CORRELATION,
                                        key->dtype == NF_F64 ? NFI_CUDNN_DOUBLE : NFI_CUDNN_FLOAT);
    if (!status)
        status = cudnn->set_groups(convolution, key->groups);
    return status ? status : cudnn->set_math(convolution, key->math);
}

/* The descriptors must be set. Leaves cuDNN's own status in *status. */
static nf_status execute(const attempt *a, const plan *p, int *status) {
    static const float narrow[] = {1, 0};
    static const double wide[] = {1, 0};
    const bool is_wide = a->key.dtype == NF_F64;
    const int out = a->key.result, first = passes[out].a, second = passes[out].b;
    void *const *operands = a->state->operands;
    const nfi_view *views = a->dense.views;
    nfi_scratch scratch = {.call = a->call};
    void *workspace = p->workspace ? nfi_scratch_alloc(&scratch, p->workspace) : NULL;
    if (p->workspace && !workspace)
        return a->call->error->status;
    *status = a->pass->run(a->state->handle, is_wide ? (const void *)&wide[0] : &narrow[0], operands[first],
                           views[first].data, operands[second], views[second].data, a->state->convolution, p->algorithm,
                           workspace, p->workspace, is_wide ? (const void *)&wide[1] : &narrow[1], operands[out],
                           views[out].data);
    nfi_scratch_free(&scratch);
    return NF_OK;
}

/* Runs the first algorithm that works, in the order of cuDNN's heuristics and then in any. Nothing is timed, so the
 * choice is the same in every run, and can be made during a capture. */
static nf_status search(const attempt *a, plan *p) {
    const int out = a->key.result;
    const cudnn_state *state = a->state;
    void *first = state->operands[passes[out].a], *second = state->operands[passes[out].b];
    unsigned untried = passes[out].repeatable | (a->key.repeatable ? 0 : passes[out].atomic);
    nfi_cudnn_candidate ranked[MOST_CANDIDATES];
    int count = 0, status = describe(a);
    if (status)
        untried = 0;
    else if (a->pass->rank(state->handle, first, second, state->convolution, state->operands[out], MOST_CANDIDATES,
                           &count, ranked))
        count = 0;
    for (int i = 0; untried; i++) {
        p->algorithm = i < count ? ranked[i].algorithm : __builtin_ctz(untried);
        if ((i < count && ranked[i].status) || (unsigned)p->algorithm >= MOST_CANDIDATES ||
            !(untried >> p->algorithm & 1))
            continue;
        untried &= ~(1U << p->algorithm);
        status = a->pass->workspace_size(state->handle, first, second, state->convolution, state->operands[out],
                                         p->algorithm, &p->workspace);
        if (status || p->workspace > MOST_WORKSPACE)
            continue;
        NFI_TRY(execute(a, p, &status));
        if (!status)
            return NF_OK;
    }
    p->refusal = status ? a->cudnn->describe_status(status) : "cuDNN needs more than 1 GiB of workspace";
    return NF_OK;
}

static void log_plan(const attempt *a, const plan *p) {
    const char *op = nfi_ops[a->call->op].name, *dtype = nf_dtype_name(a->key.dtype);
    const nfi_view *x = &a->dense.views[NFI_CONV_X], *weight = &a->dense.views[NFI_CONV_WEIGHT];
    if (p->refusal)
        nfi_log(NF_LOG_WARN, "%s of %s %s by %s uses im2col and cuBLAS: %s", op, dtype, NFI_SHAPE(x), NFI_SHAPE(weight),
                p->refusal);
    else
        nfi_log(NF_LOG_INFO, "%s of %s %s by %s uses cuDNN's algorithm %d, with %zu bytes of workspace", op, dtype,
                NFI_SHAPE(x), NFI_SHAPE(weight), p->algorithm, p->workspace);
}

static plan *find_plan(cudnn_state *state, const problem *key) {
    for (int64_t i = 0; i < nfi_min(state->planned, PLANS); i++)
        if (memcmp(&state->plans[i].key, key, sizeof *key) == 0)
            return &state->plans[i];
    return NULL;
}

/* A plan that has stopped working is made again. */
static nf_status run_planned(const attempt *a, const char **refusal) {
    plan *known = find_plan(a->state, &a->key);
    if (known) {
        int status = known->refusal ? 0 : describe(a);
        if (!known->refusal && !status)
            NFI_TRY(execute(a, known, &status));
        *refusal = known->refusal;
        if (!status)
            return NF_OK;
    }
    plan made = {.key = a->key, .refusal = refusal_of(a)};
    if (!made.refusal)
        NFI_TRY(search(a, &made));
    log_plan(a, &made);
    *(known ? known : &a->state->plans[a->state->planned++ % PLANS]) = made;
    *refusal = made.refusal;
    return NF_OK;
}

/* cuDNN opens cuBLASLt by name, and aborts if that is neither loaded nor on the loader's path. */
nf_status nfi_cudnn_start(const nfi_call *call) {
    nfi_cuda_queue *queue = nfi_cuda_queue_of(call);
    NFI_TRY(nfi_cuda_gemm_start(call));
    const nfi_cudnn_library *cudnn = nfi_cudnn_open();
    if (!cudnn || queue->cudnn)
        return NF_OK;
    queue->cudnn = take_idle(queue->base.device);
    if (!queue->cudnn)
        queue->cudnn = state_new(cudnn, queue->base.device);
    return queue->cudnn ? NF_OK : nfi_fail(call->error, NF_ERR_MEMORY, "out of host memory while starting cuDNN");
}

nf_status nfi_cudnn_convolve(nfi_scratch *scratch, const nfi_conv_operands *given, const char **refusal) {
    const nfi_call *call = scratch->call;
    nfi_cuda_queue *queue = nfi_cuda_queue_of(call);
    attempt a = {.cudnn = nfi_cudnn_open(), .call = call};
    *refusal = "cuDNN is not in use";
    if (!a.cudnn)
        return NF_OK;
    NFI_TRY(nfi_cudnn_start(call));
    a.state = queue->cudnn;
    if (!a.state || a.state->status)
        return NF_OK;
    const nfi_cudnn_pass *const by_result[] = {[NFI_CONV_X] = &a.cudnn->backward_data,
                                               [NFI_CONV_WEIGHT] = &a.cudnn->backward_filter,
                                               [NFI_CONV_Y] = &a.cudnn->forward};
    a.pass = by_result[given->result];
    NFI_TRY(nfi_conv_arrange(scratch, given, call->out[0]->dtype, call->attrs.window.channels_last, &a.dense));
    a.key = problem_of(call, &a.dense);
    NFI_TRY(run_planned(&a, refusal));
    return *refusal ? NF_OK : nfi_image_deliver(call, &given->views[given->result], &a.dense.views[given->result]);
}
