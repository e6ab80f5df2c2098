#include "model.h"

#include <math.h>

static nf_tensor *linear(nf_ctx *c, affine layer, nf_tensor *x) {
    return nf_linear(c, x, layer.weight, layer.bias);
}

static nf_tensor *drop(nf_ctx *c, const gpt2_input *input, nf_tensor *x, double p) {
    return input->training && p > 0 ? nf_dropout(c, x, p) : x;
}

double gpt2_attention_scale(const gpt2_config *m, int64_t layer) {
    const int64_t head_size = m->width / m->heads;
    return (m->scale_by_head_size ? 1 / sqrt((double)head_size) : 1) / (m->scale_by_layer ? (double)layer + 1 : 1);
}

static nf_tensor *attend(nf_ctx *c, const gpt2 *model, int64_t layer, const gpt2_input *input, nf_tensor *x) {
    const gpt2_config *m = &model->config;
    const int64_t batch = nf_dim(x, 0), length = nf_dim(x, 1), head_size = m->width / m->heads;
    nf_attention_opts opts = {.size = sizeof opts,
                              .flags = NF_ATTN_CAUSAL,
                              .scale = gpt2_attention_scale(m, layer),
                              .dropout = input->training ? m->attention_dropout : 0};
    nf_tensor *qkv[3], *packed = linear(c, model->blocks[layer].qkv, x);
    nf_split(c, nf_reshape(c, packed, NF_DIMS(batch, length, 3 * m->heads, head_size)), 2, NULL, 3, qkv);
    for (int i = 0; i < 3; i++)
        qkv[i] = nf_transpose(c, qkv[i], 1, 2);
    nf_tensor *heads = nf_transpose(c, nf_attention(c, qkv[0], qkv[1], qkv[2], &opts), 1, 2);
    return linear(c, model->blocks[layer].attention_out, nf_reshape(c, heads, NF_DIMS(batch, length, m->width)));
}

/* Adds a branch to the residual stream, and returns the norm of the sum. */
static nf_tensor *join(nf_ctx *c, const gpt2_config *m, const gpt2_input *input, nf_tensor *branch, affine norm,
                       nf_tensor **stream) {
    return nf_add_layer_norm(c, drop(c, input, branch, m->residual_dropout), *stream, norm.weight, norm.bias, m->eps,
                             stream);
}

/* What the last layer reads. */
static nf_tensor *features(nf_ctx *c, const gpt2 *model, const gpt2_input *input) {
    const gpt2_config *m = &model->config;
    nf_scope scope = nf_scope_begin(c);
    nf_tensor *stream =
        nf_add(c, nf_embedding(c, model->tokens, input->ids), nf_embedding(c, model->positions, input->positions));
    stream = drop(c, input, stream, m->embedding_dropout);
    const affine first = model->blocks[0].attention_norm;
    nf_tensor *x = nf_layer_norm(c, stream, first.weight, first.bias, m->eps);
    for (int64_t layer = 0; layer < m->layers; layer++) {
        const gpt2_block *block = &model->blocks[layer];
        const affine next_norm = layer + 1 < m->layers ? block[1].attention_norm : model->final_norm;
        x = join(c, m, input, attend(c, model, layer, input, x), block->mlp_norm, &stream);
        x = linear(c, block->down, nf_linear_gelu(c, x, block->up.weight, block->up.bias, m->gelu));
        x = join(c, m, input, x, next_norm, &stream);
    }
    return nf_scope_end(c, scope, x);
}

nf_tensor *gpt2_logits(nf_ctx *c, const gpt2 *model, const gpt2_input *input) {
    nf_scope scope = nf_scope_begin(c);
    return nf_scope_end(c, scope, nf_linear(c, features(c, model, input), model->head, NULL));
}

nf_tensor *gpt2_loss(nf_ctx *c, const gpt2 *model, const gpt2_input *input, nf_tensor *targets) {
    nf_scope scope = nf_scope_begin(c);
    nf_tensor *x = features(c, model, input);
    return nf_scope_end(c, scope, nf_linear_cross_entropy(c, x, model->head, NULL, targets, NULL));
}
