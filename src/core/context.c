#include "core/context.h"

#include "base/log.h"
#include "core/check.h"
#include "profile/hooks.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <neuralforge/device.h>
#include <stdlib.h>
#include <string.h>

#define QUOTE(text) #text
#define VERSION_TEXT(major, minor, patch) QUOTE(major) "." QUOTE(minor) "." QUOTE(patch)

const char *nf_version(void) {
    return VERSION_TEXT(NF_VERSION_MAJOR, NF_VERSION_MINOR, NF_VERSION_PATCH);
}

#ifdef NFI_WITH_CUDA
int nf_cuda_device_count(void) {
    return nfi_cuda_backend.device_count();
}

static nfi_queue *open_cuda(int index, nfi_error *error) {
    return nfi_cuda_backend.queue_new(index, error);
}
#else
int nf_cuda_device_count(void) {
    return 0;
}

static nfi_queue *open_cuda(int index, nfi_error *error) {
    nfi_fail(error, NF_ERR_UNAVAILABLE,
             "cuda:%d is not available: this libneuralforge was built without CUDA; rebuild it with the toolkit",
             index);
    return NULL;
}
#endif

/* N for "cuda:N", 0 for "cuda", and -1 for anything else. */
static int cuda_index(const char *device) {
    if (strcmp(device, "cuda") == 0)
        return 0;
    if (strncmp(device, "cuda:", 5) != 0 || !isdigit((unsigned char)device[5]))
        return -1;
    char *end = NULL;
    const long index = strtol(device + 5, &end, 10);
    return *end == '\0' && index <= INT_MAX ? (int)index : -1;
}

static nfi_queue *open_best(nfi_error *error) {
    nfi_error why = {0};
    nfi_queue *queue = open_cuda(0, &why);
    if (queue) {
        queue->cpu_fallback = true;
        return queue;
    }
    if (why.status == NF_ERR_ARGUMENT) { /* a misspelt setting must not quietly cost the GPU */
        *error = why;
        return NULL;
    }
    nfi_log(NF_LOG_WARN, "\"auto\" chose the CPU: %s", why.message);
    return nfi_cpu_backend.queue_new(0, error);
}

static nfi_queue *open_queue(const char *device, nfi_error *error) {
    if (device && strcmp(device, "cpu") == 0)
        return nfi_cpu_backend.queue_new(0, error);
    if (device && strcmp(device, "auto") == 0)
        return open_best(error);
    if (device && cuda_index(device) >= 0)
        return open_cuda(cuda_index(device), error);
    nfi_fail(error, NF_ERR_ARGUMENT, "ctx_new: unknown device \"%.64s\"; use \"cpu\", \"cuda\", \"cuda:N\" or \"auto\"",
             device ? device : "(NULL)");
    return NULL;
}

static bool read_options(nf_ctx *c, const nf_ctx_opts *given, nf_ctx_opts *opts) {
    const char *op = "ctx_new";
    if (!nfi_read_options(c, op, given, opts, sizeof *opts) ||
        !nfi_check_flags(c, op, opts->flags, NF_CTX_ADOPT_STREAM | NF_CTX_UNIFIED_MEMORY))
        return false;
    const bool adopts = opts->flags & NF_CTX_ADOPT_STREAM;
    return nfi_require(c, opts->priority <= 0, NF_ERR_ARGUMENT,
                       "%s: the priority is %" PRId64 "; use 0, or a negative one for more urgent work", op,
                       opts->priority) &&
           nfi_require(c, adopts || !opts->stream, NF_ERR_ARGUMENT,
                       "%s: a stream is given; add NF_CTX_ADOPT_STREAM to the flags", op) &&
           nfi_require(c, !adopts || !opts->priority, NF_ERR_ARGUMENT,
                       "%s: an adopted stream keeps its own priority; leave the priority 0", op);
}

static nf_status configure(nfi_queue *queue, const nf_ctx_opts *opts, nfi_error *error) {
    if (queue->device->backend->configure)
        return queue->device->backend->configure(queue, opts, error);
    if (opts->flags & NF_CTX_ADOPT_STREAM)
        return nfi_fail(error, NF_ERR_DEVICE, "ctx_new: %s cannot adopt a stream; use \"cuda\"", queue->device->id);
    return NF_OK;
}

nf_ctx *nf_ctx_new(const char *device) {
    return nf_ctx_new_with(device, NULL);
}

nf_ctx *nf_ctx_new_with(const char *device, const nf_ctx_opts *opts) {
    nf_ctx *c = calloc(1, sizeof *c);
    if (!c)
        return NULL;
    c->grad_enabled = true;
    nf_ctx_opts chosen;
    nfi_queue *queue = read_options(c, opts, &chosen) ? open_queue(device, &c->error) : NULL;
    if (!queue)
        return c;
    queue->references = 1;
    if (configure(queue, &chosen, &c->error) == NF_OK)
        c->queue = queue;
    else
        nfi_queue_release(queue);
    nfi_profile_open(c);
    return c;
}

void nf_ctx_free(nf_ctx *c) {
    while (c) {
        nfi_profile_close(c);
        if (c->capture)
            c->abandon_capture(c);
        nfi_free_scopes(c);
        nf_release(c->generator);
        if (c->queue) {
            nfi_error ignored = {0};
            c->queue->device->backend->sync(c->queue, &ignored);
            c->queue->retired = true;
            if (c->queue->device->backend->retire)
                c->queue->device->backend->retire(c->queue);
        }
        nfi_queue_release(c->queue);
        nf_ctx *source = c->source;
        free(c->long_message);
        free(c);
        c = source;
    }
}

const char *nf_ctx_device(const nf_ctx *c) {
    return c && c->queue ? c->queue->device->id : "";
}

void *nf_ctx_stream(const nf_ctx *c) {
    return c && c->queue && c->queue->device->backend->stream ? c->queue->device->backend->stream(c->queue) : NULL;
}

nf_status nf_check(const nf_ctx *c) {
    return c ? c->error.status : NF_ERR_MEMORY;
}

nf_status nf_sync(nf_ctx *c) {
    if (c && c->queue && (!c->capture || nfi_check_eager(c, "sync")))
        nfi_queue_sync(c->queue, &c->error);
    return nf_check(c);
}

const char *nf_error_message(const nf_ctx *c) {
    if (c && c->long_message)
        return c->long_message;
    return c ? c->error.message : "the context is NULL: nf_ctx_new ran out of host memory";
}

nf_status nf_clear_error(nf_ctx *c) {
    if (!c || !c->queue || c->capture || c->error.status == NF_OK || c->error.status == NF_ERR_DEVICE_LOST)
        return nf_check(c);
    c->error.status = NF_OK;
    c->error.message[0] = '\0';
    free(c->long_message);
    c->long_message = NULL;
    return c->queue->device->backend->recover(c->queue, &c->error);
}

int nf_set_tf32(nf_ctx *c, int on) {
    if (!c)
        return 0;
    const bool previous = c->tf32;
    c->tf32 = on != 0;
    return previous;
}

int nf_set_deterministic(nf_ctx *c, int on) {
    if (!c)
        return 0;
    const bool previous = c->deterministic;
    c->deterministic = on != 0;
    return previous;
}
