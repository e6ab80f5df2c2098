/* A work with its random inputs on a device. */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include "work.h"

typedef struct {
    nf_ctx *c;
    work work;
    nf_scope scope; /* holds the tensors */
    nf_tensor *inputs[MAX_INPUTS], *output_grad;
} workload;

/* Errors stay on the context. */
void workload_open(workload *load, nf_ctx *c, const work *w);
void workload_close(workload *load);

/* Queues the work once, and returns its output in the current scope. Backward, if any, starts from output_grad. */
nf_tensor *workload_run(const workload *load, nf_tensor *output_grad);

/* Compares samples of the output and the gradients with the CPU's in f64. On a mismatch, or an error on the context,
 * describes it in problem and returns false. */
bool workload_check(const workload *load, char problem[MAX_PROBLEM]);

#endif
