/* In-place ops, rewritten as ops that change nothing ("functionalization").
 *
 * Each name of a graph is a variable, whose value is a slot. A variable that PyTorch made as a view knows the one that
 * it is a view of. A write gives a variable a new slot, and then each one above it, up to the owner of the memory. The
 * owner's other views are now out of date, and each is taken again when it is next used. So gradients need nothing
 * special, and steps that carry a write to a tensor which nobody reads are dropped with the other dead ones. */
#ifndef NFI_IMPORT_MUTATION_H
#define NFI_IMPORT_MUTATION_H

#include "import/reader/reader.h"

/* One that owns its value. */
nfi_variable *nfi_variable_new(nfi_reader *r, nfi_slot *slot);

/* Whether, in PyTorch, the step's result shares memory with its first operand. */
bool nfi_step_is_view(const nfi_step *step, int result);

/* The list whose item of the same place the result shares memory with, or NULL. */
const nfi_step_input *nfi_step_viewed_list(const nfi_step *step, int result);

/* The variable of either kind of result. `base` is that of the operand, or of the item. */
nfi_variable *nfi_variable_view(nfi_reader *r, nfi_variable *base, const nfi_step *step, int result);

/* Its present value, for which steps may be emitted. */
nfi_slot *nfi_variable_value(nfi_reader *r, nfi_variable *variable);

/* The same, for a use by the graph. Notes as unsupported one that misses an in-place change of view, such as t_. */
nfi_slot *nfi_variable_read(nfi_reader *r, nfi_variable *variable);
int nfi_variable_reads(const nfi_variable *variable);

/* Notes as unsupported an input or a stored tensor (nullable) that a run would leave with another view. */
void nfi_variable_check_kept(nfi_reader *r, const nfi_variable *variable);

/* Makes the step's first result the variable's value. */
void nfi_variable_write(nfi_reader *r, nfi_variable *variable, const nfi_step *step);

#endif
