/* A small multilayer perceptron, whose step is bound by the cost of launching kernels. */
#include "model.h"

enum { IN, WIDTH, LAYERS, OUT, BATCH };

static nf_tensor *squared_error(model *m) {
    return nf_mse_loss(m->c, nf_forward(m->c, m->module, m->inputs), m->targets, NF_REDUCE_MEAN);
}

bool build_mlp(model *m) {
    nf_ctx *c = m->c;
    const int64_t *size = m->sizes;
    m->module = nf_module_new(c);
    for (int64_t i = 0; i < size[LAYERS] && nf_check(c) == NF_OK; i++) {
        nf_module_add(c, m->module, NULL, nf_linear_new(c, size[i ? WIDTH : IN], size[WIDTH], 0));
        nf_module_add(c, m->module, NULL, nf_lambda_new(c, nf_relu));
    }
    nf_module_add(c, m->module, NULL, nf_linear_new(c, size[WIDTH], size[OUT], 0));
    m->inputs = nf_normal(c, NF_F32, NF_DIMS(size[BATCH], size[IN]), 0, 1);
    m->targets = nf_normal(c, NF_F32, NF_DIMS(size[BATCH], size[OUT]), 0, 1);
    m->loss = squared_error;
    return true;
}
