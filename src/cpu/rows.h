/* The functions of rows.inc, for float and double. */
#ifndef NFI_CPU_ROWS_H
#define NFI_CPU_ROWS_H

#include "cpu/scalar_math.h"
#include "cpu/simd.h"

#define NFI_TEMPLATE "cpu/rows.inc"
#include "cpu/each_type.inc"

#endif
