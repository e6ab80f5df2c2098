/* An LSTM that predicts bytes. */
#include "model.h"

enum { LAYERS, WIDTH, BATCH, LENGTH };
enum { VOCABULARY = 256, CPU_BATCH = 16 };

bool build_lstm(model *m) {
    nf_ctx *c = m->c;
    const int64_t width = m->sizes[WIDTH], batch = model_batch(m, m->sizes[BATCH], CPU_BATCH);
    const nf_rnn_opts opts = {.size = sizeof opts, .flags = NF_BATCH_FIRST, .layers = m->sizes[LAYERS]};
    m->module = nf_module_new(c);
    nf_module_add(c, m->module, "embed", nf_embedding_new(c, VOCABULARY, width));
    nf_module_add(c, m->module, "rnn", nf_rnn_new(c, NF_RNN_LSTM, width, width, &opts));
    nf_module_add(c, m->module, "head", nf_linear_new(c, width, VOCABULARY, 0));
    m->inputs = nf_randint(c, NF_I64, NF_DIMS(batch, m->sizes[LENGTH]), 0, VOCABULARY);
    m->targets = nf_randint(c, NF_I64, NF_DIMS(batch, m->sizes[LENGTH]), 0, VOCABULARY);
    m->autocast = NF_BF16;
    m->loss = model_classify;
    return true;
}
