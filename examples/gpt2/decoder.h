/* Running a sequence through the model a few tokens at a time, with a cache of keys and values. */
#ifndef EXAMPLES_GPT2_DECODER_H
#define EXAMPLES_GPT2_DECODER_H

#include "common/step.h"
#include "model.h"

typedef struct {
    nf_ctx *c;
    const gpt2 *model;
    nf_tensor *cache;
    int64_t length;     /* of the sequence so far */
    gpt2_input next;    /* a single token always goes through these tensors, */
    training_step step; /* so that a GPU replays one captured graph */
} decoder;

/* The decoder must stay at this address, and the current scope must outlast it. */
void decoder_init(decoder *d, nf_ctx *c, const gpt2 *model, int64_t capacity);
void decoder_free(decoder *d);

/* Appends tokens, and reads the logits after each of them, or only the last's. Errors are left in the context. */
void decoder_feed(decoder *d, const int32_t *ids, int64_t count, bool last_only, float *logits);

#endif
