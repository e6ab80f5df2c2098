#include "engine/tape.h"

#include "engine/capture.h"

#include <stdlib.h>

uint64_t nfi_next_sequence(void) {
    static atomic_uint_fast64_t last;
    return atomic_fetch_add(&last, 1) + 1;
}

void nfi_node_free_saved(nfi_node *node) {
    for (int i = 0; i < node->inputs + node->outputs; i++) {
        nfi_operand *operand = &node->in[i]; /* the outputs follow the inputs */
        if (operand->saved) {
            nf_release(operand->saved);
            operand->saved = NULL;
            node->spent = true;
        }
    }
}

/* Keeps a list instead of recursing, since a graph may be far deeper than the stack. */
static void destroy_node(nfi_origin *origin) {
    for (nfi_node *dead = (nfi_node *)origin; dead;) {
        nfi_node *node = dead;
        dead = node->next_dead;
        for (int i = 0; i < node->inputs; i++) {
            nfi_node *source = node->in[i].source;
            if (!source || atomic_fetch_sub(&source->origin.references, 1) != 1)
                continue;
            if (source->derivative) {
                source->next_dead = dead;
                dead = source;
            } else {
                source->origin.destroy(&source->origin);
            }
        }
        nfi_node_free_saved(node);
        if (node->dispose)
            node->dispose(node->attrs.function);
        free(node);
    }
}

bool nfi_should_record(const nf_ctx *c, nf_tensor *const *in, int inputs) {
    for (int i = 0; c->grad_enabled && i < inputs; i++)
        if (nfi_needs_grad(in[i]))
            return true;
    return false;
}

static void describe(nf_ctx *c, nfi_operand *operand, const nf_tensor *t, bool save) {
    operand->shape = t->view;
    operand->shape.data = NULL;
    if (save) {
        operand->saved = nfi_tensor_alias(c, t, &t->view);
        operand->version = nfi_version_of(c, t->storage);
    }
}

static int count_present(nf_tensor *const *tensors, int count) {
    while (count > 0 && !tensors[count - 1])
        count--;
    return count;
}

bool nfi_record(nf_ctx *c, const nfi_recording *recording) {
    const int inputs = count_present(recording->in, recording->inputs);
    const int outputs = count_present(recording->out, recording->outputs);
    nfi_node *node = calloc(1, sizeof *node + (size_t)(inputs + outputs) * sizeof(nfi_operand));
    if (!node)
        return nfi_out_of_memory(c, "the autograd graph");
    *node = (nfi_node){.origin.destroy = destroy_node,
                       .sequence = nfi_next_sequence(),
                       .name = recording->name,
                       .derivative = recording->derivative,
                       .attrs = *recording->attrs,
                       .inputs = inputs,
                       .outputs = outputs,
                       .in = (nfi_operand *)(node + 1),
                       .out = (nfi_operand *)(node + 1) + inputs};
    for (int i = 0; i < inputs; i++) {
        const nf_tensor *t = recording->in[i];
        if (!t)
            continue;
        describe(c, &node->in[i], t, recording->saves & NFI_IN(i));
        if (!nfi_needs_grad(t))
            continue;
        node->in[i].source = nfi_node_of(t);
        node->in[i].source_output = t->output;
        t->origin->references++;
    }
    for (int i = 0; i < outputs; i++) {
        nf_tensor *t = recording->out[i];
        if (!t)
            continue;
        describe(c, &node->out[i], t, recording->saves & NFI_OUT(i));
        t->origin = &node->origin;
        t->output = i;
        node->origin.references++;
    }
    if (outputs == 0)
        destroy_node(&node->origin);
    return nfi_healthy(c);
}
