#include "support/tiny_model.h"

#include <math.h>

enum { VOCABULARY = 16, WIDTH = 64, BATCH = 2, LENGTH = 4 };
enum { TABLE, MIX, UP, GAIN, SHIFT, BIAS };

tiny_model tiny_model_new(nf_ctx *c) {
    tiny_model model = {.optimizer = nf_adamw_new(c, 0.9, 0.99, 1e-6)};
    const nf_scope scope = nf_scope_begin(c);
    nf_seed(c, 1);
    for (int i = 0; i < TINY_PARAMETERS; i++) {
        const int64_t dims[] = {i == TABLE ? VOCABULARY : WIDTH, WIDTH};
        nf_tensor *init = nf_normal(c, NF_F32, dims, i < GAIN ? 2 : 1, i == GAIN, 0.1);
        model.parameters[i] = nf_retain(nf_param(c, init));
    }
    nf_optimizer_add_group(c, model.optimizer, model.parameters, TINY_PARAMETERS, 1e-2, 0.1);
    nf_scope_end(c, scope, NULL);
    return model;
}

void tiny_model_free(tiny_model *model) {
    nf_optimizer_free(model->optimizer);
    for (int i = 0; i < TINY_PARAMETERS; i++)
        nf_release(model->parameters[i]);
}

nf_tensor *tiny_loss(nf_ctx *c, const tiny_model *model, int seed) {
    nf_tensor *const *p = model->parameters;
    int32_t values[BATCH * LENGTH];
    for (int i = 0; i < BATCH * LENGTH; i++)
        values[i] = (seed + 5 * i) % VOCABULARY;
    const nf_scope scope = nf_scope_begin(c);
    nf_seed(c, (uint64_t)seed);
    nf_tensor *tokens = nf_from_host(c, NF_I32, NF_DIMS(BATCH, 1, LENGTH), values, sizeof values);
    nf_tensor *x = nf_embedding(c, p[TABLE], tokens), *mixed = nf_linear(c, x, p[MIX], NULL);
    const nf_attention_opts causal = {.size = sizeof causal, .flags = NF_ATTN_CAUSAL};
    x = nf_add_layer_norm(c, nf_attention(c, mixed, mixed, mixed, &causal), x, p[GAIN], p[SHIFT], 1e-5, NULL);
    x = nf_dropout(c, nf_linear_gelu(c, x, p[UP], p[BIAS], NF_GELU_ERF), 0.1);
    return nf_scope_end(c, scope, nf_cross_entropy(c, nf_linear(c, x, p[TABLE], NULL), tokens, NULL));
}

double tiny_step(nf_ctx *c, const tiny_model *model, int seed) {
    const nf_scope scope = nf_scope_begin(c);
    double value = NAN;
    nf_optimizer_zero_grad(c, model->optimizer);
    nf_tensor *loss = tiny_loss(c, model, seed);
    nf_backward(c, loss, NULL, 0);
    nf_read_scalar(c, loss, &value);
    nf_optimizer_step(c, model->optimizer);
    nf_scope_end(c, scope, NULL);
    return nf_check(c) == NF_OK ? value : NAN;
}
