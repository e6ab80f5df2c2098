/* The works whose names spell out their operands: "pointwise add 64x32 ab,ba" and "reduce sum 64x32 ab->a". */
#ifndef BENCH_GENERIC_H
#define BENCH_GENERIC_H

#include "work.h"

/* Each is for such a work what its namesake in work.h is for any. */
bool generic_parse(work *w, const char *name);
double generic_bytes(const work *w);
nf_tensor *generic_forward(nf_ctx *c, const work *w, nf_tensor *const *inputs);

/* A random input, laid out in memory as the name says. */
nf_tensor *generic_input(nf_ctx *c, const work *w, int input);

#endif
