/* What an optimizer holds. Nothing of it on the device ever moves, so a captured step sees every later change. */
#ifndef NFI_OPTIM_OPTIMIZER_H
#define NFI_OPTIM_OPTIMIZER_H

#include "base/optim_step.h"
#include "dist/share.h"

#include <neuralforge/optim.h>

typedef struct {
    nf_tensor *param, *moments[2];
    nfi_share
        share; /* the elements that this rank updates; if they are not all, the moments are vectors of that many */
    nf_tensor *half;           /* the copy that the step in progress writes, if there is one */
    const nf_tensor *gradient; /* that it reads, or NULL */
    size_t group;
} nfi_optim_member;

typedef struct {
    nf_tensor *settings; /* f64: an nfi_optim_group */
    nf_tensor *steps;    /* i64: a count for each member */
    size_t first_member;
} nfi_member_group;

struct nf_optimizer {
    nfi_device *device;
    nfi_optim_rule rule;
    bool scales;
    nf_comm *comm; /* NULL unless it is sharded */
    nfi_optim_member *members;
    size_t member_count, member_capacity;
    nfi_member_group *groups;
    size_t group_count, group_capacity;

    nfi_optim_settings wanted; /* what `settings` holds */
    nf_tensor *settings;
    nf_tensor *progress; /* f64: an nfi_optim_progress */

    /* The table is dropped when it goes out of date, and the next step uploads another; a graph keeps its own. */
    nf_tensor *table;
    nfi_optim_slot *slots; /* what `table` holds, with room for every member twice */
    size_t slot_count, slot_capacity;
};

bool nfi_check_optimizer(nf_ctx *c, const char *op, const nf_optimizer *optimizer);

/* Replaces the settings, in place. */
nf_status nfi_optimizer_change(nf_ctx *c, nf_optimizer *optimizer, const nfi_optim_settings *settings);

/* shard.c: the parts of a sharded step. The first adds the whole gradients to `slots`, and returns their chunks. The
 * other two stand around the update. */
int64_t nfi_optimizer_list_wholes(nf_optimizer *optimizer);
void nfi_optimizer_meet(nf_ctx *c, const nf_optimizer *optimizer);
void nfi_optimizer_gather(nf_ctx *c, const nf_optimizer *optimizer);

static inline bool nfi_member_is_shared(const nfi_optim_member *m) {
    return m->share.count < nf_numel(m->param);
}

/* By rule, PyTorch's names for the moments that it has. Checkpoints hold them. */
extern const char *const nfi_moment_names[][2];

#endif
