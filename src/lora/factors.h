/* What the layer, the store and PEFT's files agree on: one layer's share of an adapter. */
#ifndef NFI_LORA_FACTORS_H
#define NFI_LORA_FACTORS_H

#include "ops/common.h"

typedef struct {
    nf_tensor *a, *b; /* [rank, in] and [out, rank] */
    double scale;
} nfi_lora_factors;

/* flags is that of nf_lora_opts. */
double nfi_lora_scale(double alpha, int64_t rank, uint32_t flags);

/* Float matrices, of any device, that fit the layer of this name; and a finite scale. */
bool nfi_check_factors(nf_ctx *c, const char *op, const char *name, const nfi_lora_factors *f, int64_t in, int64_t out);

#endif
