/* A choice between a value and 0 that the compiler turns into vector code: it is made on the bits, since a conditional
 * around floating-point arithmetic would have to stay a branch. */
#ifndef NFI_CPU_MASK_H
#define NFI_CPU_MASK_H

#include "cpu/scalar_math.h"

#include <stdbool.h>

NFI_INLINE float kept_if_f32(float value, bool kept) {
    union {
        float value;
        int32_t bits;
    } number = {value};
    number.bits &= -(int32_t)kept;
    return number.value;
}

NFI_INLINE double kept_if_f64(double value, bool kept) {
    return kept ? value : 0;
}

#endif
