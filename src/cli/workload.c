#include "cli/workload.h"

#include <neuralforge/neuralforge.h>
#include <stdbool.h>

/* One block asks for the same kernels as many. */
enum { TOKENS, POSITIONS, QKV, PROJECTION, UP, DOWN, HEAD, FIRST_NORM, SECOND_NORM, LAST_NORM, LAYERS };

static const double NORM_EPS = 1e-5;

typedef struct {
    nf_tensor *weights[LAYERS], *biases[LAYERS];
    int64_t heads;
} network;

static network make_network(nf_ctx *c, const nfi_workload *model, int64_t length) {
    const int64_t width = model->width;
    const int64_t rows[FIRST_NORM] = {model->vocabulary, length, 3 * width, width, 4 * width, width, model->vocabulary};
    network n = {.heads = model->heads};
    for (int i = 0; i < LAYERS; i++) {
        const bool norm = i >= FIRST_NORM;
        n.weights[i] =
            nf_param(c, norm ? nf_full(c, NF_F32, NF_DIMS(width), 1)
                             : nf_normal(c, NF_F32, NF_DIMS(rows[i], i == DOWN ? 4 * width : width), 0, 0.02));
        n.biases[i] = nf_param(c, nf_full(c, NF_F32, NF_DIMS(norm ? width : rows[i]), 0));
    }
    return n;
}

static nf_tensor *linear(nf_ctx *c, const network *n, int layer, nf_tensor *x) {
    return nf_linear(c, x, n->weights[layer], n->biases[layer]);
}

static nf_tensor *self_attention(nf_ctx *c, const network *n, nf_tensor *x) {
    const int64_t batch = nf_dim(x, 0), length = nf_dim(x, 1);
    nf_tensor *all =
        nf_transpose(c, nf_reshape(c, linear(c, n, QKV, x), NF_DIMS(batch, length, 3 * n->heads, -1)), 1, 2);
    nf_tensor *parts[3];
    for (int i = 0; i < 3; i++)
        parts[i] = nf_slice(c, all, 1, i * n->heads, (i + 1) * n->heads, 1);
    const nf_attention_opts opts = {.size = sizeof opts, .flags = NF_ATTN_CAUSAL};
    nf_tensor *y = nf_transpose(c, nf_attention(c, parts[0], parts[1], parts[2], &opts), 1, 2);
    return linear(c, n, PROJECTION, nf_reshape(c, y, NF_DIMS(batch, length, -1)));
}

/* Inputs and targets are views of one array, one token apart, as a training loop has them. With `tied`, the model ends
 * as GPT-2 does: its head is the table of tokens, and is fused with the loss. */
static nf_tensor *loss_of(nf_ctx *c, const network *n, nf_tensor *windows, bool tied) {
    nf_tensor *const *w = n->weights, *const *b = n->biases;
    nf_tensor *stream = nf_add(c, nf_embedding(c, w[TOKENS], nf_slice(c, windows, 1, 0, -1, 1)), w[POSITIONS]);
    nf_tensor *x = self_attention(c, n, nf_layer_norm(c, stream, w[FIRST_NORM], b[FIRST_NORM], NORM_EPS));
    x = nf_add_layer_norm(c, x, stream, w[SECOND_NORM], b[SECOND_NORM], NORM_EPS, &stream);
    x = linear(c, n, DOWN, nf_linear_gelu(c, x, w[UP], b[UP], NF_GELU_TANH));
    x = nf_add_layer_norm(c, x, stream, w[LAST_NORM], b[LAST_NORM], NORM_EPS, NULL);
    nf_tensor *targets = nf_slice(c, windows, 1, 1, INT64_MAX, 1);
    return tied ? nf_linear_cross_entropy(c, x, w[TOKENS], NULL, targets, NULL)
                : nf_cross_entropy(c, linear(c, n, HEAD, x), targets, NULL);
}

nf_status nfi_run_workload(nf_ctx *c, const nfi_workload *model, int64_t batch, int64_t length) {
    const nf_scope whole = nf_scope_begin(c);
    const network n = make_network(c, model, length);
    nf_optimizer *optimizer = nf_adamw_new(c, 0.9, 0.95, 1e-8);
    nf_optimizer_add_group(c, optimizer, n.weights, LAYERS, 1e-3, 0.1);
    nf_optimizer_add_group(c, optimizer, n.biases, LAYERS, 1e-3, 0);
    nf_tensor *windows = nf_full(c, NF_I32, NF_DIMS(batch, length + 1), 0);
    const nf_dtype autocast = nf_set_autocast(c, model->dtype == NF_F32 ? 0 : model->dtype);
    double value = 0;
    for (int step = 0; step < 4; step++) {
        const nf_scope scope = nf_scope_begin(c);
        nf_tensor *loss = loss_of(c, &n, windows, step >= 2);
        nf_optimizer_zero_grad(c, optimizer);
        nf_backward(c, loss, NULL, 0);
        nf_optimizer_set_lr(c, optimizer, NF_ALL_GROUPS, 1e-4);
        nf_optimizer_step(c, optimizer);
        nf_read_scalar(c, loss, &value);
        nf_scope_end(c, scope, NULL);
    }
    const int grad_mode = nf_set_grad_enabled(c, 0);
    for (int tied = 0; tied < 2; tied++)
        nf_read_scalar(c, loss_of(c, &n, windows, tied), &value);
    nf_set_grad_enabled(c, grad_mode);
    nf_set_autocast(c, autocast);
    nf_optimizer_free(optimizer);
    nf_scope_end(c, whole, NULL);
    return nf_check(c);
}
