/* Optimizers. Their state, step counts and learning rates live on the device, so a step never waits for it. */
#ifndef NEURALFORGE_OPTIM_H
#define NEURALFORGE_OPTIM_H

#include "types.h"

typedef struct nf_optimizer nf_optimizer;

/* AdamW with no parameters yet. PyTorch's defaults are 0.9, 0.999 and 1e-8. */
NF_API nf_optimizer *nf_adamw_new(nf_ctx *c, double beta1, double beta2, double eps);
NF_API void nf_optimizer_free(nf_optimizer *optimizer);

/* Adds parameters, which the optimizer retains. Groups are numbered from 0 in the order added. A parameter may be
 * added once. */
NF_API nf_status nf_optimizer_add_group(nf_ctx *c, nf_optimizer *optimizer, nf_tensor *const *params, int count,
                                        double lr, double weight_decay);

enum { NF_ALL_GROUPS = -1 };
NF_API nf_status nf_optimizer_set_lr(nf_ctx *c, nf_optimizer *optimizer, int group, double lr);

/* Updates every parameter that has had a gradient since it was last cleared, and leaves the others alone. */
NF_API nf_status nf_optimizer_step(nf_ctx *c, nf_optimizer *optimizer);
NF_API nf_status nf_optimizer_zero_grad(nf_ctx *c, nf_optimizer *optimizer);

#endif
