#include "engine/launch.h"

#include "core/check.h"
#include "core/image.h"
#include "engine/capture.h"
#include "profile/hooks.h"

bool nfi_will_read(nf_ctx *c, const nf_tensor *t) {
    if (nfi_healthy(c) && c->capture)
        return nfi_capture_use(c, t->storage, false);
    return nfi_healthy(c) && nfi_storage_will_read(t->storage, c->queue, &c->error) == NF_OK;
}

bool nfi_will_write(nf_ctx *c, const nf_tensor *t) {
    if (nfi_healthy(c) && c->capture)
        return nfi_capture_use(c, t->storage, true);
    return nfi_healthy(c) && nfi_storage_will_write(t->storage, c->queue, &c->error) == NF_OK;
}

static bool has_work(const nfi_call *call) {
    for (int i = 0; i < NFI_MAX_OUTPUTS; i++)
        if (call->out[i] && nfi_view_numel(call->out[i]) > 0)
            return true;
    return call->user || call->op == NFI_OP_ASSIGN_AT; /* whose indices must still be checked */
}

bool nfi_run(nf_ctx *c, const nfi_call *call) {
    return nfi_healthy(c) && nfi_queue_run(call) == NF_OK;
}

bool nfi_launch(nf_ctx *c, nfi_call *call) {
    if (!nfi_healthy(c))
        return false;
    call->queue = c->queue;
    call->error = &c->error;
    call->tf32 = c->tf32 == NF_TF32_ALL || (c->tf32 == NF_TF32_CONV && nfi_is_convolution(call->op));
    call->deterministic = c->deterministic;
    return !has_work(call) || (c->capture ? nfi_capture_record(c, call) : nfi_run(c, call));
}

static bool combine_into(nf_ctx *c, nfi_op op, nf_tensor *dst, const nf_tensor *src, nfi_guard guard) {
    if (!nfi_will_read(c, src) || !nfi_will_write(c, dst))
        return false;
    nfi_view source = src->view;
    nfi_view_broadcast(&source, dst->view.dims, dst->view.ndim);
    nfi_call call = {.op = op, .in = {&source}, .out = {&dst->view}, .guard = guard};
    if (nfi_ops[op].arity == 2)
        call.in[1] = &dst->view;
    return nfi_launch(c, &call);
}

bool nfi_copy_into(nf_ctx *c, nf_tensor *dst, const nf_tensor *src, nfi_guard guard) {
    return combine_into(c, NFI_OP_COPY, dst, src, guard);
}

bool nfi_add_into(nf_ctx *c, nf_tensor *dst, const nf_tensor *src) {
    return combine_into(c, NFI_OP_ADD, dst, src, NFI_GUARD_NONE);
}

static nf_tensor *start(nf_ctx *c, const nfi_view *layout) {
    return nfi_healthy(c) ? nfi_tensor_new(c, layout) : NULL;
}

static nf_tensor *finish(nf_ctx *c, nf_tensor *t) {
    if (nfi_healthy(c))
        return t;
    nf_release(t);
    return NULL;
}

nf_tensor *nfi_filled(nf_ctx *c, const nfi_view *layout, double value) {
    nf_tensor *t = start(c, layout);
    if (t)
        nfi_launch(c, &(nfi_call){.op = NFI_OP_FILL, .out = {&t->view}, .attrs.scalars.p = value});
    return finish(c, t);
}

nf_tensor *nfi_copied(nf_ctx *c, const nfi_view *layout, const nf_tensor *src) {
    nf_tensor *t = start(c, layout);
    if (t)
        nfi_copy_into(c, t, src, NFI_GUARD_NONE);
    return finish(c, t);
}

bool nfi_upload_into(nf_ctx *c, nf_tensor *dst, const void *src) {
    const size_t bytes = (size_t)nfi_view_numel(&dst->view) * nf_dtype_size(dst->view.dtype);
    return nfi_check_eager(c, "an upload from the host") && nfi_will_write(c, dst) &&
           (bytes == 0 || nfi_queue_upload(c->queue, dst->view.data, src, bytes, &c->error) == NF_OK);
}

nf_tensor *nfi_uploaded(nf_ctx *c, const nfi_view *layout, const void *src) {
    nf_tensor *t = start(c, layout);
    if (t)
        nfi_upload_into(c, t, src);
    return finish(c, t);
}

nf_tensor *nfi_dense_copy(nf_ctx *c, const nf_tensor *src, nf_dtype dtype) {
    const nfi_view layout = nfi_view_dense(NULL, dtype, src->view.dims, src->view.ndim);
    return nfi_copied(c, &layout, src);
}

nf_tensor *nfi_converted(nf_ctx *c, const nf_tensor *src, nf_dtype dtype) {
    const nfi_view layout = nfi_view_dense_like(&src->view, dtype);
    return nfi_copied(c, &layout, src);
}

nf_tensor *nfi_summed_to(nf_ctx *c, const nf_tensor *src, const nfi_view *shape, nf_dtype dtype) {
    const nfi_view layout = nfi_view_dense(NULL, dtype, shape->dims, shape->ndim);
    nf_tensor *t = start(c, &layout);
    if (t && nfi_will_read(c, src)) {
        const int added = src->view.ndim - shape->ndim;
        int64_t kept[NF_MAX_DIMS];
        unsigned axes = 0;
        for (int i = 0; i < src->view.ndim; i++) {
            kept[i] = i < added ? 1 : shape->dims[i - added];
            axes |= (unsigned)(kept[i] != src->view.dims[i]) << i;
        }
        const nfi_view sums = nfi_view_dense(t->view.data, dtype, kept, src->view.ndim);
        const nfi_op op = axes ? NFI_OP_SUM : NFI_OP_COPY;
        nfi_launch(c, &(nfi_call){.op = op, .in = {&src->view}, .out = {&sums}, .attrs.reduce = {axes, 1}});
    }
    return finish(c, t);
}
