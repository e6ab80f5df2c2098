/* Choosing the next token from its logits, on the host, so that a seed means the same on every device. */
#ifndef EXAMPLES_LLM_SAMPLER_H
#define EXAMPLES_LLM_SAMPLER_H

#include <stdint.h>

/* Applied in this order, as transformers does. */
typedef struct {
    double temperature; /* 0 takes the likeliest token */
    int64_t top_k;      /* keeps the k likeliest, and any that tie with the last of them; 0 keeps all */
    double top_p;       /* keeps the fewest whose chances add up to p; 1 keeps all */
    uint64_t state;     /* the seed, at first */
} sampler;

/* Returns an index, or -1 after saying why on stderr. A logit of -INFINITY rules its token out. */
int32_t sampler_draw(sampler *s, const float *logits, int32_t count);

#endif
