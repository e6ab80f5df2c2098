/* The pointwise formulas for integers and bools. */
#include "cpu/scalar_math.h"

#define T int64_t
#define T_DTYPE NF_I64
#define APPLY void nfi_cpu_apply_i64
#include "cpu/pointwise.inc"
