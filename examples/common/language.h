/* All that train_gpt and train_lstm share: training a model of bytes on a text, evaluating it and sampling from it. */
#ifndef EXAMPLES_LANGUAGE_H
#define EXAMPLES_LANGUAGE_H

#include "cli.h"

enum { VOCABULARY = 256 };

/* A size, a learning rate or a dtype of 0 stands for its default. */
typedef struct {
    const char *device, *text, *checkpoint;
    int64_t steps, batch, layers, width, heads, context, log_every, save_every, sample, seed;
    double lr, dropout;
    nf_dtype dtype;
    bool no_graph, shard;
} language_options;

typedef struct {
    const char *summary;
    const char *default_layers, *default_width, *default_lr; /* in words, for --help */
    bool has_heads;

    /* Fills in the layers, width, heads and rate. Complains and returns false if they do not fit together. */
    bool (*complete)(language_options *o, bool gpu);
    nf_module *(*build)(nf_ctx *c, const language_options *o);

    /* From ids [batch, context] to logits [batch, context, VOCABULARY]. */
    nf_tensor *(*logits)(nf_ctx *c, const nf_module *model, nf_tensor *ids);
} language_model;

/* The whole program. Returns its exit status. */
int language_main(int argc, char **argv, const language_model *kind);

#endif
