/* Trains a byte-level GPT on a text file: learned positions, and blocks that normalise before attention and before the
 * MLP. The training loop is in common/language.c. Run with --help for the options. */
#include "common/language.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { MAX_HEAD_SIZE = 256 };

static const double INIT_STD = 0.02;

/* Heads of 64 run fastest, and a narrow model learns better with four smaller ones. */
static int64_t default_heads(int64_t width) {
    int64_t size = 64;
    while (size > 1 && (width % size != 0 || width / size < 4))
        size--;
    return width / size;
}

static bool complete(language_options *o, bool gpu) {
    set_default(&o->layers, gpu ? 6 : 2);
    set_default(&o->width, gpu ? 384 : 64);

    /* The rest follow from the sizes and not from the device, so that runs on two devices can be compared. */
    set_default(&o->heads, default_heads(o->width));
    if (o->lr == 0)
        o->lr = fmin(0.384 / (double)o->width, 0.003);

    if (o->width % o->heads != 0)
        return complain("--heads %" PRId64 " does not divide --width %" PRId64, o->heads, o->width);
    if (o->width / o->heads > MAX_HEAD_SIZE)
        return complain("a head of %" PRId64 " features is over the limit of %d: raise --heads", o->width / o->heads,
                        MAX_HEAD_SIZE);
    return true;
}

static int initialise(nf_ctx *c, const char *path, nf_tensor *param, void *user) {
    const language_options *o = user;
    /* Rows of length 1. The first updates drown shorter ones, and the loss stalls at the bytes' frequencies. */
    double embedding_std = 1 / sqrt((double)o->width);
    if (strstr(path, "norm"))
        return 0;
    if (strstr(path, "bias"))
        return nf_init_constant(c, param, 0);
    if (strstr(path, "tokens"))
        return nf_init_normal(c, param, 0, embedding_std);
    if (strstr(path, "positions"))
        return nf_init_normal(c, param, 0, embedding_std / 2);
    bool ends_branch = strstr(path, "out_proj") || strstr(path, "linear2"); /* depth must not inflate the residual */
    return nf_init_normal(c, param, 0, ends_branch ? INIT_STD / sqrt(2.0 * (double)o->layers) : INIT_STD);
}

static nf_module *build(nf_ctx *c, const language_options *o) {
    nf_transformer_opts opts = {.size = sizeof opts,
                                .flags = NF_BATCH_FIRST | NF_CAUSAL | NF_NORM_FIRST | NF_FINAL_NORM,
                                .activation = NF_ACTIVATION_GELU_TANH,
                                .dropout = o->dropout};
    nf_module *model = nf_module_new(c);
    nf_module_add(c, model, "tokens", nf_embedding_new(c, VOCABULARY, o->width));
    nf_module_add(c, model, "positions", nf_embedding_new(c, o->context, o->width));
    nf_module *body = nf_module_add(c, model, "body", nf_module_new(c));
    nf_module_add(c, body, "dropout", nf_dropout_new(c, o->dropout));
    nf_module_add(c, body, "blocks", nf_transformer_new(c, o->layers, o->width, o->heads, 4 * o->width, &opts));
    nf_module_add(c, body, "head", nf_linear_new(c, o->width, VOCABULARY, 0));
    nf_module_visit(c, model, NF_STATE_PARAMS, initialise, (void *)o);
    return model;
}

static nf_tensor *logits(nf_ctx *c, const nf_module *model, nf_tensor *ids) {
    nf_tensor *tokens = nf_forward(c, nf_module_child(c, model, "tokens"), ids);
    nf_tensor *x = nf_add(c, tokens, nf_module_get(c, model, "positions.weight"));
    return nf_forward(c, nf_module_child(c, model, "body"), x);
}

int main(int argc, char **argv) {
    const language_model gpt = {
        .summary = "Trains a byte-level GPT on a text, then prints its held-out loss and a sample.\n"
                   "The same sizes and seed give the same weights and batches on every device.",
        .default_layers = "6 on a GPU, else 2",
        .default_width = "384 on a GPU, else 64",
        .default_lr = "by width: 0.001 at 384",
        .has_heads = true,
        .complete = complete,
        .build = build,
        .logits = logits,
    };
    return language_main(argc, argv, &gpt);
}
