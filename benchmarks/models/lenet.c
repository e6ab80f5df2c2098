/* LeNet on images of 28 by 28. */
#include "model.h"

enum { BATCH };
enum { PIXELS = 28, CLASSES = 10 };

static nf_tensor *flatten(nf_ctx *c, nf_tensor *x) {
    return nf_reshape(c, x, NF_DIMS(nf_dim(x, 0), -1));
}

bool build_lenet(model *m) {
    nf_ctx *c = m->c;
    nf_module *net = m->module = nf_module_new(c);
    nf_module_add(c, net, NULL, nf_conv2d_new(c, 1, 20, 5, 5, NULL, 0));
    nf_module_add(c, net, NULL, nf_lambda_new(c, nf_relu));
    nf_module_add(c, net, NULL, nf_max_pool2d_new(c, 2, 2, NULL));
    nf_module_add(c, net, NULL, nf_conv2d_new(c, 20, 50, 5, 5, NULL, 0));
    nf_module_add(c, net, NULL, nf_lambda_new(c, nf_relu));
    nf_module_add(c, net, NULL, nf_max_pool2d_new(c, 2, 2, NULL));
    nf_module_add(c, net, NULL, nf_lambda_new(c, flatten));
    nf_module_add(c, net, NULL, nf_linear_new(c, 800, 500, 0));
    nf_module_add(c, net, NULL, nf_lambda_new(c, nf_relu));
    nf_module_add(c, net, NULL, nf_linear_new(c, 500, CLASSES, 0));

    nf_set_tf32(c, NF_TF32_CONV); /* PyTorch's default */
    m->inputs = nf_normal(c, NF_F32, NF_DIMS(m->sizes[BATCH], 1, PIXELS, PIXELS), 0, 1);
    m->targets = nf_randint(c, NF_I64, NF_DIMS(m->sizes[BATCH]), 0, CLASSES);
    m->loss = model_classify;
    return true;
}
