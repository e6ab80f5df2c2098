/* What an optimizer holds. Nothing of it on the device ever moves, so a captured step sees every later change. */
#ifndef NFI_OPTIM_OPTIMIZER_H
#define NFI_OPTIM_OPTIMIZER_H

#include "base/optim_step.h"
#include "core/context.h"

#include <neuralforge/optim.h>

typedef struct {
    nf_tensor *param, *moments[2];
    nf_tensor *half; /* the copy that the step in progress writes, if there is one */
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
    nfi_optim_member *members;
    size_t member_count, member_capacity;
    nfi_member_group *groups;
    size_t group_count, group_capacity;

    nfi_optim_settings wanted; /* what `settings` holds */
    nf_tensor *settings;
    nf_tensor *progress; /* f64: an nfi_optim_progress */

    /* The table is dropped when it goes out of date, and the next step uploads another; a graph keeps its own. */
    nf_tensor *table;
    nfi_optim_slot *slots; /* what `table` holds, with room for every member */
    size_t slot_count, slot_capacity;
};

bool nfi_check_optimizer(nf_ctx *c, const char *op, const nf_optimizer *optimizer);

/* Replaces the settings, in place. */
nf_status nfi_optimizer_change(nf_ctx *c, nf_optimizer *optimizer, const nfi_optim_settings *settings);

/* By rule, PyTorch's names for the moments that it has. Checkpoints hold them. */
extern const char *const nfi_moment_names[][2];

#endif
