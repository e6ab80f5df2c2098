#include "step.h"

static void queue_step(nf_ctx *c, training_step *step) {
    nf_release(step->loss);
    nf_scope scope = nf_scope_begin(c);
    step->loss = nf_retain(nf_detach(c, step->queue(step->user)));
    nf_scope_end(c, scope, NULL);
}

nf_tensor *step_run(nf_ctx *c, training_step *step) {
    if (step->no_graph) {
        queue_step(c, step);
        return step->loss;
    }
    if (!step->graph && nf_capture_begin(c, 0) == NF_OK) {
        queue_step(c, step);
        step->graph = nf_capture_end(c);
    }
    nf_graph_launch(c, step->graph);
    return step->loss;
}

void step_free(training_step *step) {
    nf_graph_free(step->graph);
    nf_release(step->loss);
}

nf_tensor *descend(nf_ctx *c, nf_optimizer *optimizer, nf_tensor *loss) {
    nf_optimizer_zero_grad(c, optimizer);
    nf_backward(c, nf_optimizer_scale_loss(c, optimizer, loss), NULL, 0);
    nf_optimizer_step(c, optimizer);
    return loss;
}
