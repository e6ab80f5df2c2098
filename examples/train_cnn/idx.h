/* Fashion-MNIST, from its IDX files. */
#ifndef TRAIN_CNN_IDX_H
#define TRAIN_CNN_IDX_H

#include <neuralforge/neuralforge.h>
#include <stdbool.h>

enum { SIDE = 28, CLASSES = 10 };

typedef struct {
    nf_tensor *images; /* NF_U8 [count, SIDE, SIDE] */
    nf_tensor *labels; /* NF_I64 [count] */
    int64_t count;
} dataset;

/* Reads the part "train" or "t10k" onto the device, from files that are gzipped or not. Complains on failure. */
bool dataset_load(nf_ctx *c, const char *folder, const char *part, dataset *data);

#endif
