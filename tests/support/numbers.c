#include "support/numbers.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef union {
    float value;
    uint32_t bits;
} float_bits;

typedef union {
    double value;
    uint64_t bits;
} double_bits;

static const struct {
    double roundoff, smallest, largest;
} formats[NF_BOOL + 1] = {
    [NF_F16] = {0x1p-11, 0x1p-24, 0x1.ffcp15},
    [NF_BF16] = {0x1p-8, 0x1p-133, 0x1.fep127},
    [NF_F32] = {0x1p-24, 0x1p-149, 0x1.fffffep127},
    [NF_F64] = {0x1p-53, 0x1p-1074, 0x1.fffffffffffffp1023},
};

double unit_roundoff(nf_dtype dtype) {
    return formats[dtype].roundoff;
}

double smallest_value(nf_dtype dtype) {
    return formats[dtype].smallest;
}

static double round_to_half(nf_dtype dtype, double value) {
    if (!isfinite(value))
        return value;
    double_bits binade = {value};
    binade.bits &= 0x7ffULL << 52;
    double spacing = binade.value * 2 * formats[dtype].roundoff;
    if (spacing < formats[dtype].smallest)
        spacing = formats[dtype].smallest;
    const double rounded = rint(value / spacing) * spacing;
    return fabs(rounded) > formats[dtype].largest ? copysign(INFINITY, value) : rounded;
}

double round_to(nf_dtype dtype, double value) {
    switch (dtype) {
    case NF_F64:
        return value;
    case NF_F32:
        return (float)value;
    case NF_F16:
    case NF_BF16:
        return round_to_half(dtype, value);
    case NF_BOOL:
        return value != 0;
    case NF_U8:
        return (uint8_t)(int64_t)value;
    default:
        return trunc(value);
    }
}

/* Scaling by 2^-112 lines a float's exponent up with an f16's, subnormals included. */
static uint16_t encode_f16(double value) {
    if (isnan(value))
        return 0x7e00;
    const float_bits scaled = {(float)(value * 0x1p-112)};
    return (uint16_t)((scaled.bits >> 16 & 0x8000) | (scaled.bits >> 13 & 0x7fff));
}

static double decode_f16(uint32_t bits) {
    const uint32_t special = (bits & 0x7c00) == 0x7c00 ? 0x7f800000 : 0;
    const float_bits scaled = {.bits = (bits & 0x8000) << 16 | (bits & 0x7fff) << 13 | special};
    return scaled.value * 0x1p112;
}

void store_number(nf_dtype dtype, void *array, int64_t index, double value) {
    value = round_to(dtype, value);
    switch (dtype) {
    case NF_F64:
        ((double *)array)[index] = value;
        break;
    case NF_F32:
        ((float *)array)[index] = (float)value;
        break;
    case NF_F16:
        ((uint16_t *)array)[index] = encode_f16(value);
        break;
    case NF_BF16:
        ((uint16_t *)array)[index] = (uint16_t)((float_bits){(float)value}.bits >> 16);
        break;
    case NF_I32:
        ((int32_t *)array)[index] = (int32_t)value;
        break;
    case NF_I64:
        ((int64_t *)array)[index] = (int64_t)value;
        break;
    default:
        ((uint8_t *)array)[index] = (uint8_t)value;
    }
}

double load_number(nf_dtype dtype, const void *array, int64_t index) {
    switch (dtype) {
    case NF_F64:
        return ((const double *)array)[index];
    case NF_F32:
        return ((const float *)array)[index];
    case NF_F16:
        return decode_f16(((const uint16_t *)array)[index]);
    case NF_BF16:
        return (float_bits){.bits = (uint32_t)((const uint16_t *)array)[index] << 16}.value;
    case NF_I32:
        return ((const int32_t *)array)[index];
    case NF_I64:
        return (double)((const int64_t *)array)[index];
    default:
        return ((const uint8_t *)array)[index];
    }
}

uint64_t random_bits(uint64_t *state) {
    uint64_t z = *state += 0x9e3779b97f4a7c15ULL;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ULL;
    z = (z ^ z >> 27) * 0x94d049bb133111ebULL;
    return z ^ z >> 31;
}

double random_bell(uint64_t *state) {
    const uint64_t first = random_bits(state), second = random_bits(state);
    const uint64_t sum = (first >> 32) + (uint32_t)first + (second >> 32) + (uint32_t)second;
    return ((double)(int64_t)sum * 0x1p-32 - 2) * sqrt(3);
}

void *allocate(int64_t count, size_t size) {
    void *memory = calloc(count > 0 ? (size_t)count : 1, size > 0 ? size : 1);
    if (!memory) {
        perror("calloc");
        abort();
    }
    return memory;
}
