/* A training step that is captured once and then replayed, so that it costs the host one call. */
#ifndef EXAMPLES_STEP_H
#define EXAMPLES_STEP_H

#include <neuralforge/neuralforge.h>
#include <stdbool.h>

/* Set the first three, and zero the rest. */
typedef struct {
    nf_tensor *(*queue)(void *user); /* does one step on a batch that is always in the same tensors; gives the loss */
    void *user;
    bool no_graph;
    nf_graph *graph;
    nf_tensor *loss;
} training_step;

/* Queues a step, and lends its loss until the next. */
nf_tensor *step_run(nf_ctx *c, training_step *step);
void step_free(training_step *step);

/* Backward and the update. Returns the loss. */
nf_tensor *descend(nf_ctx *c, nf_optimizer *optimizer, nf_tensor *loss);

#endif
