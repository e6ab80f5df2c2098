/* Chooses the kernel for linear + bias + GELU: the best of ours by rule, or cuBLASLt's epilogue where a timed search
 * on first use finds it faster. */
#include "cuda/linear_gelu.h"

#include "base/integer.h"
#include "base/log.h"
#include "cuda/choice.h"
#include "cuda/families.h"
#include "cuda/launch.h"
#include "cuda/matmul.h"
#include "cuda/matvec.h"
#include "cuda/product_hopper.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static nf_status run_ours(const nfi_call *call) {
    const char *not_hopper = nfi_cuda_linear_gelu_hopper_refusal(call);
    if (!not_hopper)
        return nfi_cuda_linear_gelu_hopper(call);
    const char *not_mma = nfi_cuda_linear_gelu_mma_refusal(call);
    return not_mma ? nfi_cuda_linear_gelu_portable(call, not_mma) : nfi_cuda_linear_gelu_mma(call, not_hopper);
}

/* Runs ours instead where cuBLASLt has no algorithm. */
static nf_status run(const nfi_call *call, bool vendor) {
    bool ran = false;
    if (vendor)
        NFI_TRY(nfi_cuda_linear_gelu_cublaslt(call, &ran));
    return ran ? NF_OK : run_ours(call);
}

/* Lowers best_ms[vendor] to the time of each side's fastest burst. The sides alternate, as the clock drifts. */
static nf_status race(const nfi_call *call, void *start, void *end, double best_ms[2]) {
    enum { ROUNDS = 4, BURST = 3 };
    const nfi_backend *backend = call->queue->device->backend;
    for (int turn = 0; turn < 2 * ROUNDS; turn++) {
        double ms = 0;
        NFI_TRY(backend->event_record(call->queue, start, call->error));
        for (int i = 0; i < BURST; i++)
            NFI_TRY(run(call, turn % 2));
        NFI_TRY(backend->event_record(call->queue, end, call->error));
        NFI_TRY(backend->event_elapsed(call->queue->device, start, end, &ms, call->error));
        best_ms[turn % 2] = fmin(best_ms[turn % 2], ms / BURST);
    }
    return NF_OK;
}

/* A search that cannot be made, as with no cuBLASLt, leaves the choice with our kernel. */
static bool vendor_wins(const nfi_call *original, const char *key) {
    nfi_error error = {0};
    nfi_call call = *original;
    call.error = &error;
    nfi_device *device = call.queue->device;
    void *events[] = {device->backend->event_new(device, &error), device->backend->event_new(device, &error)};
    double ms[2] = {INFINITY, INFINITY};
    bool possible = false;
    if (events[0] && events[1] && nfi_cuda_linear_gelu_cublaslt(&call, &possible) == NF_OK && possible)
        race(&call, events[0], events[1], ms);
    for (int i = 0; i < NFI_COUNT(events); i++)
        if (events[i])
            device->backend->event_free(device, events[i]);
    const bool wins = error.status == NF_OK && ms[1] < 0.95 * ms[0]; /* a margin over the noise of a short search */
    if (possible && error.status == NF_OK)
        nfi_log(NF_LOG_INFO, "%s: ours takes %.4f ms and cuBLASLt's epilogue %.4f, so %s runs", key, ms[0], ms[1],
                wins ? "cuBLASLt's" : "ours");
    else
        nfi_log(NF_LOG_INFO, "%s: ours runs, as cuBLASLt's epilogue cannot: %s", key,
                error.status ? error.message : "it has no algorithm");
    return wins;
}

static bool prefers_vendor(const nfi_call *call, bool may_search) {
    const nfi_view *x = call->in[0], *weight = call->in[1];
    /* cuBLASLt's GELU is the tanh form, and is only as accurate as a half needs. */
    if (call->attrs.gelu_form != NF_GELU_TANH || !nfi_is_half(x->dtype))
        return false;
    const char *setting = getenv("NF_VENDOR_EPILOGUE");
    if (setting && (strcmp(setting, "0") == 0 || strcmp(setting, "1") == 0))
        return *setting == '1';
    /* A timed choice could differ from run to run, and a small product is not worth loading cuBLASLt for. */
    if (call->deterministic || nfi_view_numel(weight) < 1 << 18)
        return false;

    char key[128];
    (void)snprintf(key, sizeof key, "linear_gelu %s, up to %" PRId64 " rows, %" PRId64 " to %" PRId64 "%s",
                   nf_dtype_name(x->dtype), nfi_ceil_pow2(x->dims[0]), x->dims[1], weight->dims[0],
                   call->out[1] ? ", training" : "");
    int vendor = 0;
    if (!nfi_cuda_choice_load(call, key, &vendor) && may_search) {
        vendor = vendor_wins(call, key);
        nfi_cuda_choice_store(call, key, vendor);
    }
    return vendor;
}

bool nfi_cuda_linear_gelu_needs_cublaslt(const nfi_call *call) {
    return prefers_vendor(call, false);
}

nf_status nfi_cuda_linear_gelu(const nfi_call *call) {
    if (nfi_cuda_is_matvec(call))
        return nfi_cuda_as_matvec(call);
    return run(call, prefers_vendor(call, !nfi_cuda_capturing(call)));
}
