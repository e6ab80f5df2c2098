/* The pointwise formulas in f64, with the C library's functions. */
#include "cpu/scalar_math.h"

#define T double
#define T_DTYPE NF_F64
#define APPLY void nfi_cpu_apply_f64
#include "cpu/pointwise.inc"
