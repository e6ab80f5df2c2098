/* Facts about the eight dtypes. */
#ifndef NFI_CORE_DTYPE_H
#define NFI_CORE_DTYPE_H

#include <neuralforge/types.h>
#include <stdbool.h>

/* Sets of dtypes, as bit masks. */
enum {
    NFI_HALVES = 1 << NF_F16 | 1 << NF_BF16,
    NFI_FLOATS = NFI_HALVES | 1 << NF_F32 | 1 << NF_F64,
    NFI_INDICES = 1 << NF_I32 | 1 << NF_I64,
    NFI_INTEGERS = NFI_INDICES | 1 << NF_U8,
    NFI_NUMBERS = NFI_FLOATS | NFI_INTEGERS,
    NFI_ALL = NFI_NUMBERS | 1 << NF_BOOL,
};

/* The dtypes of a pointwise op whose last input is a mask. Bit 0, which is no dtype's, marks it. */
enum { NFI_MASKED = NFI_ALL | 1 };

static inline bool nfi_dtype_in(nf_dtype dtype, unsigned set) {
    return dtype >= NF_F32 && dtype <= NF_BOOL && (set >> dtype & 1);
}

static inline bool nfi_is_float(nf_dtype dtype) {
    return nfi_dtype_in(dtype, NFI_FLOATS);
}

static inline bool nfi_is_half(nf_dtype dtype) {
    return nfi_dtype_in(dtype, NFI_HALVES);
}

/* The dtype in which arithmetic on this one is done: NF_F32, NF_F64 or NF_I64. */
static inline nf_dtype nfi_compute_dtype(nf_dtype dtype) {
    if (!nfi_is_float(dtype))
        return NF_I64;
    return dtype == NF_F64 ? NF_F64 : NF_F32;
}

/* The narrowest float dtype that holds both of these float dtypes. */
static inline nf_dtype nfi_wider_float(nf_dtype a, nf_dtype b) {
    if (a == b)
        return a;
    return a == NF_F64 || b == NF_F64 ? NF_F64 : NF_F32;
}

/* Whether value is a whole number in the range of an integer or bool dtype. Always true for a float dtype. */
bool nfi_dtype_holds(nf_dtype dtype, double value);

#endif
