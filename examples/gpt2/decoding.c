#include "decoding.h"

static nf_tensor *norm_and_project(nf_ctx *c, const gpt2 *model, nf_tensor *x, affine norm, affine layer,
                                   nf_activation activation) {
    const nf_fused_linear_opts opts = {.size = sizeof opts,
                                       .norm = NF_FUSED_LAYER_NORM,
                                       .norm_weight = norm.weight,
                                       .norm_bias = norm.bias,
                                       .eps = model->config.eps,
                                       .activation = activation};
    return nf_fused_linear(c, x, layer.weight, layer.bias, &opts);
}

static nf_tensor *project_and_add(nf_ctx *c, nf_tensor *x, affine layer, nf_tensor *stream) {
    const nf_fused_linear_opts opts = {.size = sizeof opts, .residual = stream};
    return nf_fused_linear(c, x, layer.weight, layer.bias, &opts);
}

static nf_tensor *run_block(nf_ctx *c, const gpt2 *model, nf_kv_cache *cache, int64_t layer, nf_tensor *stream) {
    const gpt2_block *block = &model->blocks[layer];
    const nf_paged_attention_opts opts = {.size = sizeof opts, .scale = gpt2_attention_scale(&model->config, layer)};
    const nf_activation gelu = model->config.gelu == NF_GELU_TANH ? NF_ACTIVATION_GELU_TANH : NF_ACTIVATION_GELU_ERF;
    const nf_scope scope = nf_scope_begin(c);
    nf_tensor *qkv[3] = {0};
    nf_split(c, norm_and_project(c, model, stream, block->attention_norm, block->qkv, 0), 1, NULL, 3, qkv);
    nf_tensor *heads = nf_paged_attention(c, cache, layer, qkv[0], qkv[1], qkv[2], &opts);
    stream = project_and_add(c, heads, block->attention_out, stream);
    nf_tensor *hidden = norm_and_project(c, model, stream, block->mlp_norm, block->up, gelu);
    return nf_scope_end(c, scope, project_and_add(c, hidden, block->down, stream));
}

static nf_tensor *features(nf_ctx *c, const void *weights, nf_kv_cache *cache, nf_tensor *ids) {
    const gpt2 *model = weights;
    const nf_scope scope = nf_scope_begin(c);
    nf_tensor *places = nf_embedding(c, model->positions, nf_kv_cache_positions(c, cache, nf_dim(ids, 0)));
    nf_tensor *stream = nf_add(c, nf_embedding(c, model->tokens, ids), places);
    for (int64_t layer = 0; layer < model->config.layers; layer++)
        stream = run_block(c, model, cache, layer, stream);
    return nf_scope_end(c, scope, stream);
}

static nf_tensor *logits(nf_ctx *c, const void *weights, nf_tensor *x) {
    const gpt2 *model = weights;
    return norm_and_project(c, model, x, model->final_norm, (affine){model->head, NULL}, 0);
}

language_model gpt2_for_decoding(const gpt2 *model) {
    const gpt2_config *m = &model->config;
    return (language_model){.weights = model,
                            .cache = {.size = sizeof(nf_kv_cache_opts),
                                      .dtype = nf_tensor_dtype(model->tokens),
                                      .layers = m->layers,
                                      .kv_heads = m->heads,
                                      .head_size = m->width / m->heads,
                                      .sequences = 1,
                                      .max_length = m->positions},
                            .features = features,
                            .logits = logits};
}
