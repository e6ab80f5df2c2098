/* The command line. */
#ifndef TRAIN_GPT_OPTIONS_H
#define TRAIN_GPT_OPTIONS_H

#include "common/cli.h"

/* A size, a learning rate or a dtype of 0 stands for its default until options_complete. */
typedef struct {
    const char *device, *text;
    int64_t steps, batch, layers, width, heads, context, log_every, sample, seed;
    double lr, dropout;
    nf_dtype dtype;
    bool help;
} options;

/* Each says what is wrong on stderr and returns false. */
bool options_parse(options *o, int argc, char **argv);
bool options_complete(options *o, bool on_gpu);

void options_print_help(void);

#endif
