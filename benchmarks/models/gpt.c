/* GPT-2, whose table of tokens is also its last layer. */
#include "model.h"

enum { HEAD_SIZE = 64, PADDED_VOCABULARY = 50304, TRUE_VOCABULARY = 50257, CPU_BATCH = 1 };

static nf_tensor *loss(model *m) {
    nf_ctx *c = m->c;
    nf_tensor *table = nf_module_get(c, m->module, "tokens.weight");
    const nf_scope scope = nf_scope_begin(c);
    nf_tensor *x = nf_add(c, nf_embedding(c, table, m->inputs), nf_module_get(c, m->module, "positions.weight"));
    x = nf_scope_end(c, scope, nf_forward(c, nf_module_child(c, m->module, "blocks"), x));
    return nf_linear_cross_entropy(c, x, table, NULL, m->targets, NULL);
}

static bool build(model *m, int64_t layers, int64_t width, int64_t batch, int64_t length, int64_t vocabulary) {
    nf_ctx *c = m->c;
    if (width % HEAD_SIZE != 0)
        return model_fail(m, "the width must be a multiple of %d", HEAD_SIZE);
    const nf_transformer_opts opts = {.size = sizeof opts,
                                      .flags = NF_BATCH_FIRST | NF_CAUSAL | NF_NORM_FIRST | NF_FINAL_NORM,
                                      .activation = NF_ACTIVATION_GELU_TANH};
    m->module = nf_module_new(c);
    nf_module_add(c, m->module, "tokens", nf_embedding_new(c, vocabulary, width));
    nf_module_add(c, m->module, "positions", nf_embedding_new(c, length, width));
    nf_module_add(c, m->module, "blocks", nf_transformer_new(c, layers, width, width / HEAD_SIZE, 4 * width, &opts));
    nf_init_normal(c, nf_module_get(c, m->module, "tokens.weight"), 0, 0.02);

    batch = model_batch(m, batch, CPU_BATCH);
    const int64_t tokens = vocabulary == PADDED_VOCABULARY ? TRUE_VOCABULARY : vocabulary;
    m->inputs = nf_randint(c, NF_I64, NF_DIMS(batch, length), 0, tokens);
    m->targets = nf_randint(c, NF_I64, NF_DIMS(batch, length), 0, tokens);
    m->autocast = NF_BF16;
    m->loss = loss;

    /* Forward, a token costs 2 for each weight of a product, and 2 * length * width for causal attention. */
    const double w = (double)width, per_layer = 24 * w * w + 2 * (double)length * w;
    m->job->facts.flops = 3 * (double)(batch * length) * ((double)layers * per_layer + 2 * w * (double)vocabulary);
    return true;
}

bool build_gpt(model *m) {
    return build(m, m->sizes[0], m->sizes[1], m->sizes[2], m->sizes[3], m->sizes[4]);
}

bool build_gpt2_124m(model *m) {
    return build(m, 12, 768, m->sizes[0], m->sizes[1], m->sizes[2] ? m->sizes[2] : PADDED_VOCABULARY);
}

/* As a program that no launcher started: a single rank, which sends nothing. */
bool build_gpt2_124m_wrapped(model *m) {
    m->comm = nf_comm_new(m->c, NULL);
    return build_gpt2_124m(m);
}

/* A single rank that does all that one of many does, apart from the traffic. On a GPU it needs NCCL. */
bool build_gpt2_124m_linked(model *m) {
    char id[NF_COMM_ID_BYTES];
    nf_comm_make_id(m->c, id);
    m->comm = nf_comm_join(m->c, id, 0, 1, NULL);
    return build_gpt2_124m(m);
}
