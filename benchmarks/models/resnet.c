/* torchvision's ResNet-18, with channels last. */
#include "model.h"

enum { BATCH, PIXELS };
enum { USUAL_PIXELS = 224, CLASSES = 1000, BLOCKS = 8, STEM_WIDTH = 64, LAST_WIDTH = 512, CPU_BATCH = 8 };

/* A convolution and its batch norm. */
static nf_module *unit_new(nf_ctx *c, int64_t in, int64_t out, int64_t window, int64_t stride) {
    const nf_conv_opts opts = {.size = sizeof opts, .stride = {stride, stride}, .padding = {window / 2, window / 2}};
    nf_module *unit = nf_module_new(c);
    nf_module_add(c, unit, "conv", nf_conv2d_new(c, in, out, window, window, &opts, NF_NO_BIAS));
    nf_module_add(c, unit, "norm", nf_batch_norm_new(c, out, 1e-5, 0.1, 0));
    return unit;
}

static nf_tensor *run_unit(nf_ctx *c, const nf_module *parent, const char *name, nf_tensor *x, nf_tensor *residual,
                           uint32_t flags) {
    const nf_module *unit = nf_module_child(c, parent, name);
    const nf_scope scope = nf_scope_begin(c);
    x = nf_forward(c, nf_module_child(c, unit, "conv"), x);
    return nf_scope_end(c, scope, nf_batch_norm_forward(c, nf_module_child(c, unit, "norm"), x, residual, flags));
}

/* Every second block but the first halves the image, and doubles the channels. */
static bool downsamples(int block) {
    return block > 0 && block % 2 == 0;
}

static nf_module *block_new(nf_ctx *c, int index) {
    const int64_t out = STEM_WIDTH << (index / 2), stride = downsamples(index) ? 2 : 1;
    nf_module *block = nf_module_new(c);
    nf_module_add(c, block, "first", unit_new(c, out / stride, out, 3, stride));
    nf_module_add(c, block, "second", unit_new(c, out, out, 3, 1));
    if (downsamples(index))
        nf_module_add(c, block, "shortcut", unit_new(c, out / stride, out, 1, stride));
    return block;
}

static nf_tensor *run_block(nf_ctx *c, const nf_module *net, int index, nf_tensor *x) {
    char path[32];
    snprintf(path, sizeof path, "blocks.%d", index);
    const nf_module *block = nf_module_child(c, net, path);
    const nf_scope scope = nf_scope_begin(c);
    nf_tensor *shortcut = downsamples(index) ? run_unit(c, block, "shortcut", x, NULL, 0) : x;
    x = run_unit(c, block, "first", x, NULL, NF_BATCH_NORM_RELU);
    return nf_scope_end(c, scope, run_unit(c, block, "second", x, shortcut, NF_BATCH_NORM_RELU));
}

static nf_tensor *loss(model *m) {
    nf_ctx *c = m->c;
    nf_tensor *x = nf_forward(c, nf_module_child(c, m->module, "stem"), m->inputs);
    for (int i = 0; i < BLOCKS; i++)
        x = run_block(c, m->module, i, x);
    x = nf_reshape(c, nf_adaptive_avg_pool2d(c, x, 1, 1), NF_DIMS(-1, LAST_WIDTH));
    return nf_cross_entropy(c, nf_forward(c, nf_module_child(c, m->module, "fc"), x), m->targets, NULL);
}

bool build_resnet18(model *m) {
    nf_ctx *c = m->c;
    m->module = nf_module_new(c);
    const nf_pool_opts pool = {.size = sizeof pool, .stride = {2, 2}, .padding = {1, 1}};
    nf_module *stem = nf_module_add(c, m->module, "stem", unit_new(c, 3, STEM_WIDTH, 7, 2));
    nf_module_add(c, stem, "relu", nf_lambda_new(c, nf_relu));
    nf_module_add(c, stem, "pool", nf_max_pool2d_new(c, 3, 3, &pool));
    nf_module *blocks = nf_module_add(c, m->module, "blocks", nf_module_new(c));
    for (int i = 0; i < BLOCKS; i++)
        nf_module_add(c, blocks, NULL, block_new(c, i));
    nf_module_add(c, m->module, "fc", nf_linear_new(c, LAST_WIDTH, CLASSES, 0));

    const int64_t batch = model_batch(m, m->sizes[BATCH], CPU_BATCH);
    const int64_t pixels = m->sizes[PIXELS] ? m->sizes[PIXELS] : USUAL_PIXELS;
    m->inputs = nf_permute(c, nf_normal(c, NF_F32, NF_DIMS(batch, pixels, pixels, 3), 0, 1), NF_DIMS(0, 3, 1, 2));
    m->targets = nf_randint(c, NF_I64, NF_DIMS(batch), 0, CLASSES);
    m->autocast = NF_BF16;
    m->loss = loss;
    return true;
}
