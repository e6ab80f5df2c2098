/* AdamW over groups of parameters, in one launch a step. */
#include "base/array.h"
#include "base/integer.h"
#include "core/check.h"
#include "engine/capture.h"
#include "engine/launch.h"
#include "engine/param.h"

#include <float.h>
#include <neuralforge/autograd.h>
#include <neuralforge/optim.h>
#include <stdlib.h>

typedef struct {
    nf_tensor *param, *moments[2];
    int group;
} member;

typedef struct {
    double lr, weight_decay;
} group_settings;

struct nf_optimizer {
    nfi_device *device;
    double beta1, beta2, eps;
    member *members;
    size_t member_count, member_capacity;
    group_settings *groups;
    size_t group_count, group_capacity;

    /* On the device. The last two are dropped when they go out of date, and the next step uploads them. */
    nf_tensor *steps, *settings, *table;
    nfi_optim_slot *slots; /* what `table` holds, with room for every member */
    size_t slot_count, slot_capacity;
};

static bool check_beta(nf_ctx *c, const char *name, double beta) {
    return nfi_require(c, beta >= 0 && beta < 1, NF_ERR_ARGUMENT,
                       "adamw_new: %s is %g, but must be at least 0 and below 1", name, beta);
}

nf_optimizer *nf_adamw_new(nf_ctx *c, double beta1, double beta2, double eps) {
    if (!nfi_healthy(c) || !check_beta(c, "beta1", beta1) || !check_beta(c, "beta2", beta2) ||
        !nfi_check_range(c, "adamw_new", "eps", eps, 0, DBL_MAX))
        return NULL;
    nf_optimizer *optimizer = malloc(sizeof *optimizer);
    if (!optimizer)
        return nfi_out_of_memory(c, "an optimizer");
    *optimizer = (nf_optimizer){.device = c->queue->device, .beta1 = beta1, .beta2 = beta2, .eps = eps};
    return optimizer;
}

static void drop(nf_tensor **t) {
    nf_release(*t);
    *t = NULL;
}

static void drop_members_from(nf_optimizer *optimizer, size_t first) {
    while (optimizer->member_count > first) {
        member *m = &optimizer->members[--optimizer->member_count];
        nf_release(m->param);
        nf_release(m->moments[0]);
        nf_release(m->moments[1]);
    }
}

void nf_optimizer_free(nf_optimizer *optimizer) {
    if (!optimizer)
        return;
    drop_members_from(optimizer, 0);
    nf_release(optimizer->steps);
    nf_release(optimizer->settings);
    nf_release(optimizer->table);
    free(optimizer->members);
    free(optimizer->groups);
    free(optimizer->slots);
    free(optimizer);
}

static bool check_optimizer(nf_ctx *c, const char *op, const nf_optimizer *optimizer) {
    return nfi_check_pointer(c, op, "the optimizer", optimizer) &&
           nfi_require(c, optimizer->device == c->queue->device, NF_ERR_DEVICE,
                       "%s: the optimizer is on %s but the context is on %s", op, optimizer->device->id,
                       nf_ctx_device(c));
}

static bool reserve_group(nf_ctx *c, nf_optimizer *o, size_t count) {
    const size_t room = o->member_count + count + 1;
    member *members = nfi_array_reserve(o->members, &o->member_capacity, room, sizeof *members);
    o->members = members ? members : o->members;
    nfi_optim_slot *slots = nfi_array_reserve(o->slots, &o->slot_capacity, room, sizeof *slots);
    o->slots = slots ? slots : o->slots;
    group_settings *groups = nfi_array_reserve(o->groups, &o->group_capacity, o->group_count + 1, sizeof *groups);
    o->groups = groups ? groups : o->groups;
    return (members && slots && groups) || nfi_out_of_memory(c, "an optimizer's group");
}

static void add_member(nf_ctx *c, const char *op, nf_optimizer *optimizer, nf_tensor *param) {
    if (!nfi_check_param(c, op, "one of the tensors", param))
        return;
    for (size_t i = 0; i < optimizer->member_count; i++)
        if (!nfi_require(c, optimizer->members[i].param->origin != param->origin, NF_ERR_ARGUMENT,
                         "%s: the parameter of shape %s is already in the optimizer; add each once", op,
                         NFI_SHAPE(&param->view)))
            return;
    const nfi_view layout = nfi_view_dense_like(&param->view, nfi_compute_dtype(param->view.dtype));
    optimizer->members[optimizer->member_count++] =
        (member){nf_retain(param), {nfi_filled(c, &layout, 0), nfi_filled(c, &layout, 0)}, (int)optimizer->group_count};
}

/* A step counter for every member, keeping those that there are. */
static nf_tensor *grown_counters(nf_ctx *c, const nf_optimizer *optimizer) {
    const nfi_view layout = nfi_view_dense(NULL, NF_I64, NF_DIMS((int64_t)optimizer->member_count));
    nf_tensor *steps = nfi_filled(c, &layout, 0);
    if (steps && optimizer->steps) {
        nf_tensor head = {.storage = steps->storage, .view = steps->view};
        head.view.dims[0] = nf_numel(optimizer->steps);
        nfi_copy_into(c, &head, optimizer->steps, NFI_GUARD_NONE);
    }
    return steps;
}

nf_status nf_optimizer_add_group(nf_ctx *c, nf_optimizer *optimizer, nf_tensor *const *params, int count, double lr,
                                 double weight_decay) {
    const char *op = "optimizer_add_group";
    if (!nfi_check_eager(c, op) || !check_optimizer(c, op, optimizer) ||
        !nfi_check_range(c, op, "count", count, 0, INT32_MAX) ||
        (count > 0 && !nfi_check_pointer(c, op, "params", params)) || !nfi_check_range(c, op, "lr", lr, 0, DBL_MAX) ||
        !nfi_check_range(c, op, "weight_decay", weight_decay, 0, DBL_MAX) ||
        !reserve_group(c, optimizer, (size_t)count))
        return nf_check(c);
    const size_t before = optimizer->member_count;
    for (int i = 0; i < count; i++)
        add_member(c, op, optimizer, params[i]);
    nf_tensor *steps = grown_counters(c, optimizer);
    if (!nfi_healthy(c)) {
        nf_release(steps);
        drop_members_from(optimizer, before);
        return nf_check(c);
    }
    nf_release(optimizer->steps);
    optimizer->steps = steps;
    optimizer->groups[optimizer->group_count++] = (group_settings){lr, weight_decay};
    drop(&optimizer->settings);
    return NF_OK;
}

nf_status nf_optimizer_set_lr(nf_ctx *c, nf_optimizer *optimizer, int group, double lr) {
    const char *op = "optimizer_set_lr";
    if (!nfi_check_eager(c, op) || !check_optimizer(c, op, optimizer) ||
        !nfi_check_range(c, op, "lr", lr, 0, DBL_MAX) ||
        !nfi_require(c, group >= NF_ALL_GROUPS && group < (int)optimizer->group_count, NF_ERR_ARGUMENT,
                     "%s: there is no group %d among the %zu; count from 0, or use NF_ALL_GROUPS", op, group,
                     optimizer->group_count))
        return nf_check(c);
    for (size_t i = 0; i < optimizer->group_count; i++)
        if (group == NF_ALL_GROUPS || i == (size_t)group)
            optimizer->groups[i].lr = lr;
    if (optimizer->settings) /* in place, since a graph may hold it */
        nfi_upload_into(c, optimizer->settings, optimizer->groups);
    return nf_check(c);
}

/* Readies the members that have a gradient, and lists them in `slots`. Addresses never change, so the table on the
 * device usually holds from step to step. Returns the number of chunks. */
static int64_t list_slots(nf_ctx *c, nf_optimizer *optimizer) {
    size_t count = 0;
    int64_t chunks = 0;
    for (size_t i = 0; i < optimizer->member_count; i++) {
        const member *m = &optimizer->members[i];
        const nf_tensor *gradient = nfi_param_gradient(c, m->param);
        if (!gradient || nf_numel(gradient) == 0 || !nfi_will_read(c, gradient) || !nfi_will_write(c, m->param) ||
            !nfi_will_write(c, m->moments[0]) || !nfi_will_write(c, m->moments[1]))
            continue;
        if (count >= optimizer->slot_count || optimizer->slots[count].counter != (int64_t)i)
            drop(&optimizer->table);
        optimizer->slots[count++] = (nfi_optim_slot){.param = m->param->view.data,
                                                     .grad = gradient->view.data,
                                                     .moments = {m->moments[0]->view.data, m->moments[1]->view.data},
                                                     .count = nf_numel(gradient),
                                                     .first_chunk = chunks,
                                                     .counter = (int64_t)i,
                                                     .group = m->group,
                                                     .dtype = gradient->view.dtype};
        chunks += nfi_ceil_div(nf_numel(gradient), NFI_OPTIM_CHUNK);
    }
    if (count != optimizer->slot_count)
        drop(&optimizer->table);
    optimizer->slot_count = count;
    return chunks;
}

static bool ready_upload(nf_ctx *c, nf_tensor **t, nfi_view layout, const void *contents) {
    nf_graph *paused = nfi_capture_pause(c);
    if (!*t)
        *t = nfi_uploaded(c, &layout, contents);
    nfi_capture_resume(c, paused);
    return *t && nfi_will_read(c, *t);
}

nf_status nf_optimizer_step(nf_ctx *c, nf_optimizer *optimizer) {
    if (!check_optimizer(c, "optimizer_step", optimizer))
        return nf_check(c);
    nf_optimizer *o = optimizer;
    const int64_t chunks = list_slots(c, o), slots = (int64_t)o->slot_count;
    if (slots > 0 &&
        ready_upload(c, &o->table, nfi_view_dense(NULL, NF_U8, NF_DIMS(slots * (int64_t)sizeof *o->slots)), o->slots) &&
        ready_upload(c, &o->settings, nfi_view_dense(NULL, NF_F64, NF_DIMS((int64_t)o->group_count, 2)), o->groups) &&
        nfi_will_write(c, o->steps))
        nfi_launch(c, &(nfi_call){.op = NFI_OP_ADAMW,
                                  .in = {&o->table->view, &o->settings->view},
                                  .out = {&o->steps->view},
                                  .attrs.adamw = {o->beta1, o->beta2, o->eps, slots, chunks}});
    return nf_check(c);
}

nf_status nf_optimizer_zero_grad(nf_ctx *c, nf_optimizer *optimizer) {
    if (check_optimizer(c, "optimizer_zero_grad", optimizer))
        for (size_t i = 0; i < optimizer->member_count; i++)
            nf_zero_grad(c, optimizer->members[i].param);
    return nf_check(c);
}
