#include "workload.h"
#include "generic.h"

#include <math.h>

static nf_tensor *random_tensor(nf_ctx *c, const work *w, const char *shape, double std, bool needs_grad) {
    int64_t dims[MAX_EXTENTS];
    int rank = 0;
    for (; shape[rank]; rank++)
        dims[rank] = w->extents[shape[rank] - 'a'];
    nf_scope scope = nf_scope_begin(c);
    nf_tensor *t = nf_normal(c, w->dtype, dims, rank, 0, std);
    return nf_scope_end(c, scope, needs_grad ? nf_param(c, t) : t);
}

void workload_open(workload *load, nf_ctx *c, const work *w) {
    *load = (workload){.c = c, .work = *w, .scope = nf_scope_begin(c)};
    for (int i = 0; i < MAX_INPUTS; i++) {
        /* Weights that keep the pre-activation in the range where GELU bends. */
        double std = w->kind == LINEAR_GELU && i == 1 ? 1 / sqrt((double)w->extents[1]) : 1;
        if (work_has_input(w, i))
            load->inputs[i] = w->kind == GENERIC ? generic_input(c, w, i)
                                                 : random_tensor(c, w, w->layout.inputs[i], std, work_needs_grad(w, i));
    }
    if (w->backward)
        load->output_grad = random_tensor(c, w, w->layout.output, 1, false);
}

void workload_close(workload *load) {
    if (load->c)
        nf_scope_end(load->c, load->scope, NULL);
    *load = (workload){0};
}

nf_tensor *workload_run(const workload *load, nf_tensor *output_grad) {
    nf_tensor *output = work_forward(load->c, &load->work, load->inputs, NULL);
    if (load->work.backward) {
        for (int i = 0; i < MAX_INPUTS; i++)
            if (work_needs_grad(&load->work, i))
                nf_zero_grad(load->c, load->inputs[i]);
        nf_backward(load->c, output, output_grad, 0);
    }
    return output;
}
