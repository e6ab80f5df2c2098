/* f16 and bf16, held as their bits. Rounding is to nearest, ties to even. No conversion branches, so loops of them
 * vectorise. */
#ifndef NFI_BASE_HALF_H
#define NFI_BASE_HALF_H

#include <stdint.h>

#define NFI_INLINE static inline __attribute__((always_inline))

typedef union {
    float value;
    uint32_t bits;
} nfi_f32_pun;

NFI_INLINE uint32_t nfi_f32_bits(float value) {
    return (nfi_f32_pun){.value = value}.bits;
}

NFI_INLINE float nfi_f32_from_bits(uint32_t bits) {
    return (nfi_f32_pun){.bits = bits}.value;
}

NFI_INLINE float nfi_bf16_to_f32(uint16_t half) {
    return nfi_f32_from_bits((uint32_t)half << 16);
}

NFI_INLINE uint16_t nfi_f32_to_bf16(float value) {
    const uint32_t bits = nfi_f32_bits(value);
    const uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1), quiet_nan = bits | 0x400000;
    return (uint16_t)(((bits & 0x7fffffff) > 0x7f800000 ? quiet_nan : rounded) >> 16);
}

/* What separates the exponent biases of f32 and f16, in the place of f32's exponent. */
enum { NFI_F16_REBIAS = (127 - 15) << 23 };

NFI_INLINE float nfi_f16_to_f32(uint16_t half) {
    const int32_t magnitude = half & 0x7fff;
    const uint32_t subnormal = nfi_f32_bits((float)magnitude * 0x1p-24f);
    const uint32_t normal = ((uint32_t)magnitude << 13) + (magnitude >= 0x7c00 ? 2 * NFI_F16_REBIAS : NFI_F16_REBIAS);
    return nfi_f32_from_bits((uint32_t)(half & 0x8000) << 16 | (magnitude < 0x400 ? subnormal : normal));
}

NFI_INLINE uint16_t nfi_f32_to_f16(float value) {
    const uint32_t bits = nfi_f32_bits(value), magnitude = bits & 0x7fffffff;
    /* Floats just above 0.5 are 2^-24 apart, as f16's subnormals are, so the addition does the rounding. */
    const uint32_t subnormal = nfi_f32_bits(nfi_f32_from_bits(magnitude) + 0.5f) - nfi_f32_bits(0.5f);
    const uint32_t normal = (magnitude - NFI_F16_REBIAS + 0xfff + (magnitude >> 13 & 1)) >> 13;
    const uint32_t finite = magnitude < nfi_f32_bits(0x1p-14f) ? subnormal : normal;
    const uint32_t special = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
    return (uint16_t)((bits >> 16 & 0x8000) | (magnitude < nfi_f32_bits(0x1p16f) ? finite : special));
}

#endif
