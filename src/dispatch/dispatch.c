#include "dispatch/dispatch.h"

#include "core/check.h"
#include "dispatch/autocast.h"
#include "dispatch/launch.h"

#include <string.h>

static const char *const argument_names[NFI_MAX_INPUTS] = {"tensor 1", "tensor 2", "tensor 3", "tensor 4", "tensor 5",
                                                           "tensor 6", "tensor 7", "tensor 8", "tensor 9", "tensor 10"};

/* The slots up to the last input that is given or required. */
static int used_slots(const nfi_request *request) {
    unsigned used = nfi_ops[request->op].required & (NFI_IN(NFI_MAX_INPUTS) - 1);
#pragma GCC unroll 16
    for (int i = 0; i < NFI_MAX_INPUTS; i++)
        used |= request->in[i] ? NFI_IN(i) : 0;
    return used ? 32 - __builtin_clz(used) : 0;
}

/* Finds the dtype that each input must have, and the plan's. */
static bool check_inputs(nf_ctx *c, nfi_plan *plan, int slots, nf_dtype *dtypes) {
    const nfi_op_info *info = &nfi_ops[plan->request->op];
    for (int i = 0; i < slots; i++) {
        const nf_tensor *t = plan->request->in[i];
        if (!t && !(info->required & NFI_IN(i)))
            continue;
        if (!nfi_check_tensor(c, plan->name, argument_names[i], t))
            return false;
        dtypes[i] = nfi_view_of(t)->dtype;
        if (!(info->typed & NFI_IN(i)))
            continue;
        if (!nfi_check_dtype(c, plan->name, argument_names[i], dtypes[i], info->dtypes))
            return false;
        dtypes[i] = nfi_autocast_dtype(c, info->autocast, dtypes[i]);
        if (!plan->dtype)
            plan->dtype = dtypes[i];
        if (!nfi_require(c, dtypes[i] == plan->dtype || nfi_autocast_mixes(c, info->autocast, plan->dtype, dtypes[i]),
                         NF_ERR_DTYPE, "%s: the dtypes %s and %s do not mix; convert one with nf_cast", plan->name,
                         nf_dtype_name(plan->dtype), nf_dtype_name(dtypes[i])))
            return false;
        plan->dtype = nfi_wider_float(plan->dtype, dtypes[i]);
    }
    return true;
}

static nf_tensor *new_output(nf_ctx *c, const nfi_view *layout, const nf_tensor *into) {
    if (!into || !nfi_views_alike(nfi_view_of(into), layout))
        return nfi_tensor_new(c, layout);
    return nfi_will_write(c, into) ? nfi_tensor_alias(c, into, nfi_view_of(into)) : NULL;
}

/* Fills `in` and request->out with references, which the caller gives up whether or not this succeeds. */
static bool run(nf_ctx *c, nfi_request *request, int slots, nf_tensor **in) {
    const nfi_op_info *info = &nfi_ops[request->op];
    nfi_plan plan = {.request = request, .name = request->name ? request->name : info->name};
    nf_dtype dtypes[NFI_MAX_INPUTS] = {0};
    if (!check_inputs(c, &plan, slots, dtypes))
        return false;

    nfi_view views[NFI_MAX_INPUTS];
    nfi_call call = {.op = request->op, .attrs = request->attrs, .fp8 = request->fp8};
    for (int i = 0; i < slots; i++) {
        if (!request->in[i])
            continue;
        in[i] = nfi_conform(c, request->in[i], dtypes[i], info->dense & NFI_IN(i));
        if (!in[i] || !nfi_will_read(c, in[i]))
            return false;
        views[i] = *nfi_view_of(in[i]);
        call.in[i] = plan.in[i] = &views[i];
    }
    plan.recording = request->derivative && nfi_should_record(c, in, slots);
    if (!request->plan(c, &plan))
        return false;

    for (int i = 0; i < NFI_MAX_OUTPUTS; i++) {
        if (!plan.out[i].dtype)
            continue;
        request->out[i] = new_output(c, &plan.out[i], request->into[i]);
        if (!request->out[i])
            return false;
        call.out[i] = nfi_view_of(request->out[i]);
    }
    if (!nfi_launch(c, &call))
        return false;
    return !plan.recording ||
           nfi_record(c, &(nfi_recording){plan.name, request->derivative, &request->attrs, info->saves, in,
                                          request->out, NFI_MAX_INPUTS, NFI_MAX_OUTPUTS});
}

nf_tensor *nfi_apply(nf_ctx *c, nfi_request *request) {
    if (!nfi_healthy(c))
        return NULL;
    nf_tensor *in[NFI_MAX_INPUTS] = {0};
    const int slots = used_slots(request);
    run(c, request, slots, in);
    for (int i = 0; i < slots; i++)
        nfi_release(in[i]);
    for (int i = NFI_MAX_OUTPUTS - 1; i >= 0; i--) {
        if (!request->out[i])
            continue;
        if (request->hidden & 1U << i) {
            nfi_release(request->out[i]);
            request->out[i] = NULL;
        }
        request->out[i] = nfi_adopt(c, request->out[i]);
    }
    return request->out[NFI_RESULT];
}

bool nfi_plan_given(nf_ctx *c, nfi_plan *plan) {
    (void)c;
    memcpy(plan->out, plan->request->extra, sizeof plan->out);
    return true;
}

nf_tensor *nfi_apply_view(nf_ctx *c, nf_tensor *x, const nfi_view *view, nfi_derivative derivative,
                          const nfi_attrs *attrs) {
    static const nfi_attrs none;
    nf_tensor *t = nfi_tensor_alias(c, x, view);
    if (t && derivative && nfi_should_record(c, &x, 1))
        nfi_record(c, &(nfi_recording){"a view", derivative, attrs ? attrs : &none, 0, &x, &t, 1, 1});
    return nfi_adopt(c, t);
}
