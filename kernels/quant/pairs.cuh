// From words of quantised values to the pairs of halves that the tensor cores take, with no rounding. An integer is put
// into the fraction of a power of two, or of zero, which takes one instruction for a pair and gives the value plus a
// constant. Subnormal numbers count evenly up to the exponent's lowest bit, so that bit can be used too.
#pragma once
#include "kernels/quant/codes.cuh"

template <class T> constexpr int fraction_bits = is_same<T, bf16> ? 7 : 10;
constexpr u32 BOTH = 0x00010001, NEGATIVE = 0x80008000;

// A pair of 2^exponent.
template <class T> DEVICE constexpr u32 powers_of_two(int exponent) {
    return (u32)((is_same<T, bf16> ? 127 : 15) + exponent) * BOTH << fraction_bits<T>;
}

template <class T> DEVICE u32 fma_pairs(u32 a, u32 b, u32 c) {
    u32 result;
    if constexpr (is_same<T, bf16>)
        asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    else
        asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    return result;
}

template <class T> DEVICE u32 add_pairs(u32 a, u32 b) {
    return fma_pairs<T>(a, powers_of_two<T>(0), b);
}

// (word & mask) ^ bits. With two constants, the compiler would take two instructions.
DEVICE u32 mask_and_flip(u32 word, u32 mask, u32 bits) {
    u32 result;
    asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(result) : "r"(word), "r"(mask), "r"(bits));
    return result;
}

// Each digit of `choice` names a byte of the two words. With 8 added, it gives that byte's sign instead.
DEVICE u32 choose_bytes(u32 low, u32 high, u32 choice) {
    u32 result;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(choice));
    return result;
}

// The low byte of each half. bf16 has room for 7 bits, so the sign bit chooses whether 128 or 256 is taken off again.
template <class T> DEVICE u32 int8_pair(u32 word) {
    constexpr u32 POWER = powers_of_two<T>(fraction_bits<T>);
    if constexpr (is_same<T, bf16>)
        return add_pairs<T>(mask_and_flip(word, 0x7f * BOTH, POWER),
                            mask_and_flip(word, 0x80 * BOTH, POWER | NEGATIVE));
    else
        return add_pairs<T>(mask_and_flip(word, 0xff * BOTH, POWER | 0x80 * BOTH), POWER | 0x80 * BOTH | NEGATIVE);
}

// Bytes `first` and `second` of two words. Their fields are moved to a half's, and a product mends the exponent's bias.
// That makes 480 of the code for NaN, which alone overflows in a second product, and infinity times 0 is NaN again.
template <class T> DEVICE u32 e4m3_pair(u32 word, int first, int second, u32 next_word = 0) {
    constexpr int SHIFT_BY = fraction_bits<T> - 3, BIAS = is_same<T, bf16> ? 120 : 8;
    constexpr u32 NEARLY_TOO_MUCH = powers_of_two<T>(BIAS - 1) | BOTH << SHIFT_BY; // 1.125 times that power
    const u32 extended = choose_bytes(word, next_word, 0x8080 + first * 0x11 + second * 0x1100);
    const u32 fields = extended << SHIFT_BY & (NEGATIVE | 0x7f * BOTH << SHIFT_BY);
    const u32 pair = fma_pairs<T>(fields, powers_of_two<T>(BIAS), NEGATIVE);
    return fma_pairs<T>(fma_pairs<T>(pair, NEARLY_TOO_MUCH, NEGATIVE), 0, pair);
}

// Pair i is values 2i and 2i + 1, each plus near_excess.
template <class T, class Value>
constexpr int near_excess = is_same<Value, nibbles> ? (1 << (fraction_bits<T> - 3)) + 8 : 0;

template <class T, class Value> DEVICE u32 near_pair(u32 word, int i) {
    if constexpr (is_same<Value, nibbles>)
        return mask_and_flip(choose_bytes(word << 3, word >> 1, 0x400 + i * 0x101), 15 * BOTH << 3,
                             powers_of_two<T>(fraction_bits<T> - 3));
    else if constexpr (is_same<Value, i8>)
        return int8_pair<T>(choose_bytes(word, 0, 0x100 + i * 0x202));
    else
        return e4m3_pair<T>(word, 2 * i, 2 * i + 1);
}

// What a value gains when it is stored without a sign.
template <class Value> constexpr int unsigned_excess = is_same<Value, nibbles> ? 8 : is_same<Value, i8> ? 128 : 0;

// Values 2i and 2i + 1 of the 8 at `words`, where i is not known at compile time, each as (value + unsigned_excess) *
// 2^picked_exponent + shift. A nibble stays where it is in its byte, and the product makes up for that.
template <class T, class Value> constexpr int picked_exponent = is_same<Value, e4m3> ? 0 : 1 - fraction_bits<T>;

template <class T, class Value> DEVICE u32 picked_pair(const u32 *words, int i, u32 shift) {
    constexpr u32 LARGEST = powers_of_two<T>(is_same<T, bf16> ? 127 : 15);
    if constexpr (is_same<Value, nibbles>)
        return fma_pairs<T>(choose_bytes(words[0], 0, i * 0x101) & 0x00f0000f, LARGEST - (4 << 16 << fraction_bits<T>),
                            shift);
    else if constexpr (is_same<Value, i8>)
        return fma_pairs<T>(
            mask_and_flip(choose_bytes(words[0], words[1], 0x100 + i * 0x202), 0xff * BOTH, 0x80 * BOTH), LARGEST,
            shift);
    else
        return e4m3_pair<T>(words[0], 2 * i, 2 * i + 1, words[1]);
}

// The cheapest pairs of a word, in f16. Half h of pair i is (value + unsigned_excess) * 2^cheap_exponent(i), for the
// value at cheap_place(i, h).
template <class Value> DEVICE constexpr int cheap_place(int i, int h) {
    return is_same<Value, e4m3> ? 2 * i + h : i + h * 2 * values_per_byte<Value>;
}

template <class Value> DEVICE constexpr int cheap_exponent(int i) {
    return is_same<Value, e4m3> ? 0 : -24 + (is_same<Value, nibbles> ? i % 2 * 4 : 0);
}

template <class Value> DEVICE u32 cheap_pair(u32 word, int i) {
    if constexpr (is_same<Value, nibbles>) {
        // Masks and shifts share a pipe that takes two cycles, so the last pair is what the third leaves of its bytes.
        const u32 bytes = i < 2 ? word : choose_bytes(word, 0, 0x4341), low = bytes & 15 * BOTH;
        if (i == 3)
            return fma_pairs<f16>(low, powers_of_two<f16>(0) | NEGATIVE, bytes);
        return i == 1 ? word & 0xf0 * BOTH : low;
    } else if constexpr (is_same<Value, i8>) {
        return mask_and_flip(word >> 8 * i, 0xff * BOTH, 0x80 * BOTH);
    } else {
#if __CUDA_ARCH__ >= 900
        u16 halves[2];
        u32 pair;
        asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(word));
        asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(halves[i]));
        return pair;
#else
        return near_pair<f16, Value>(word, i);
#endif
    }
}
