/* nfi_cpu_apply for each compute dtype. Each has a file of its own, so that they compile side by side. */
#ifndef NFI_CPU_FORMULAS_H
#define NFI_CPU_FORMULAS_H

#include "cpu/ops.h"

void nfi_cpu_apply_f32(const nfi_formula *formula);
void nfi_cpu_apply_f64(const nfi_formula *formula);
void nfi_cpu_apply_i64(const nfi_formula *formula);

#endif
