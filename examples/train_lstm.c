/* Trains a byte-level LSTM on a text file. The training loop is in common/language.c. Run with --help for the options.
 */
#include "common/language.h"

#include <math.h>

static bool complete(language_options *o, bool gpu) {
    set_default(&o->layers, 2);
    set_default(&o->width, gpu ? 512 : 128);
    if (o->lr == 0)
        o->lr = fmin(1.536 / (double)o->width, 0.01);
    return true;
}

static nf_module *build(nf_ctx *c, const language_options *o) {
    nf_rnn_opts opts = {.size = sizeof opts, .flags = NF_BATCH_FIRST, .layers = o->layers, .dropout = o->dropout};
    nf_module *model = nf_module_new(c);
    nf_module_add(c, model, "embed", nf_embedding_new(c, VOCABULARY, o->width));
    nf_module_add(c, model, "rnn", nf_rnn_new(c, NF_RNN_LSTM, o->width, o->width, &opts));
    nf_module_add(c, model, "dropout", nf_dropout_new(c, o->dropout));
    nf_module_add(c, model, "head", nf_linear_new(c, o->width, VOCABULARY, 0));
    return model;
}

int main(int argc, char **argv) {
    const language_model lstm = {
        .summary = "Trains a byte-level LSTM on a text, then prints its held-out loss and a sample.",
        .default_layers = "2",
        .default_width = "512 on a GPU, else 128",
        .default_lr = "by width: 0.003 at 512",
        .complete = complete,
        .build = build,
        .logits = nf_forward,
    };
    return language_main(argc, argv, &lstm);
}
