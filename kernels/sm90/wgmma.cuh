// Hopper's warpgroup matrix product: acc [64, N] += a [64, 16] * b [16, N], run in the background. acc is the
// accumulator.
//
// Lane l of the group's warp w holds acc[4j + i] at row 16w + l / 4 + 8 (i / 2), column 8j + 2 (l % 4) + i % 2. Packed
// in pairs, in order, the accumulators are the `a` of a later product.
#pragma once
#include "kernels/common/types.cuh"

// A tile in shared memory is a row of slabs, each 64 halves wide, in TMA's 128-byte swizzle.
constexpr int SLAB = 64, SLAB_ROW_BYTES = 128;
template <int ROWS, int COLUMNS> struct alignas(1024) Tile {
    static constexpr int SLABS = COLUMNS / SLAB, SLAB_BYTES = ROWS * SLAB_ROW_BYTES, BYTES = SLABS * SLAB_BYTES;
    u8 slabs[SLABS][ROWS][SLAB_ROW_BYTES];
};

// Where a lane points for ldmatrix and stmatrix, to move the 16 x 16 block at column 16 * step of the slab's rows that
// start at `rows`.
DEVICE u32 block_address(const void *rows, int step) {
    const u32 lane = threadIdx.x % 32;
    return shared_address(rows) + lane % 16 * SLAB_ROW_BYTES + (((lane / 16) ^ (lane % 8)) * 16 ^ step * 32);
}

DEVICE void store_block(u32 address, const u32 *pairs) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(pairs[0]),
                 "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                 : "memory");
}

DEVICE void load_block(u32 address, u32 *pairs) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(address)
                 : "memory");
}

// The block's transpose, from the same address.
DEVICE void load_transposed_block(u32 address, u32 *pairs) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[2]), "=r"(pairs[1]), "=r"(pairs[3])
                 : "r"(address)
                 : "memory");
}

// An operand in shared memory. The product sums over the tile's columns, or if TRANSPOSED over its rows.
template <bool TRANSPOSED, int SLAB_BYTES> struct SharedOperand {
    u32 start; // in units of 16 bytes, like every field of a descriptor

    // For the 16 terms from 16 * step on.
    __device__ __forceinline__ u64 descriptor(int step) const {
        constexpr u32 SWIZZLE_128 = 1u << 30, EIGHT_ROWS = 8 * SLAB_ROW_BYTES / 16, NEXT_SLAB = SLAB_BYTES / 16;
        const u32 offset = TRANSPOSED ? step * 2 * EIGHT_ROWS : step / 4 * NEXT_SLAB + step % 4 * 2;
        return (u64)(SWIZZLE_128 | EIGHT_ROWS) << 32 | (start + (offset + (TRANSPOSED ? NEXT_SLAB << 16 : 0)));
    }
};

// In a cluster, the bits above these name the block.
DEVICE u32 descriptor_start(const void *data) {
    return (shared_address(data) & 0x3ffff) / 16;
}

template <int ROWS, int COLUMNS> DEVICE auto by_rows(const Tile<ROWS, COLUMNS> &tile, int first_row = 0) {
    return SharedOperand<false, ROWS * SLAB_ROW_BYTES>{descriptor_start(tile.slabs[0][first_row])};
}

template <int ROWS, int COLUMNS> DEVICE auto by_columns(const Tile<ROWS, COLUMNS> &tile, int first_slab = 0) {
    return SharedOperand<true, ROWS * SLAB_ROW_BYTES>{descriptor_start(tile.slabs[first_slab])};
}

// PTX wants every register spelt out, so each width has its own text and its own operand numbers.
#define WGMMA_TEXT_8 "%0, %1, %2, %3"
#define WGMMA_TEXT_16 WGMMA_TEXT_8 ", %4, %5, %6, %7"
#define WGMMA_TEXT_32 WGMMA_TEXT_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define WGMMA_TEXT_64 WGMMA_TEXT_32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define WGMMA_TEXT_80 WGMMA_TEXT_64 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define WGMMA_TEXT_96 WGMMA_TEXT_80 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define WGMMA_TEXT_112 WGMMA_TEXT_96 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define WGMMA_TEXT_128 WGMMA_TEXT_112 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define WGMMA_TEXT_160 WGMMA_TEXT_128 ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define WGMMA_TEXT_192 WGMMA_TEXT_160 ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define WGMMA_TEXT_256                                                                                            \
    WGMMA_TEXT_192 ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
                   ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define WGMMA_4(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define WGMMA_8(i) WGMMA_4(i), WGMMA_4((i) + 4)
#define WGMMA_16(i) WGMMA_8(i), WGMMA_8((i) + 8)
#define WGMMA_ACC_8 WGMMA_4(0)
#define WGMMA_ACC_16 WGMMA_8(0)
#define WGMMA_ACC_32 WGMMA_16(0)
#define WGMMA_ACC_64 WGMMA_16(0), WGMMA_16(16)
#define WGMMA_ACC_80 WGMMA_ACC_64, WGMMA_8(32)
#define WGMMA_ACC_96 WGMMA_ACC_80, WGMMA_8(40)
#define WGMMA_ACC_112 WGMMA_ACC_96, WGMMA_8(48)
#define WGMMA_ACC_128 WGMMA_ACC_112, WGMMA_8(56)
#define WGMMA_ACC_160 WGMMA_ACC_128, WGMMA_16(64)
#define WGMMA_ACC_192 WGMMA_ACC_160, WGMMA_16(80)
#define WGMMA_ACC_256 WGMMA_ACC_192, WGMMA_16(96), WGMMA_16(112)
#define WGMMA_TYPED(N, TYPE, TAIL, ...)                                                                             \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #N "k16.f32." TYPE "." TYPE " {" WGMMA_TEXT_##N "}, " TAIL ";" \
                 : WGMMA_ACC_##N                                                                                    \
                 : __VA_ARGS__)
#define WGMMA(N, TAIL, ...)                           \
    if constexpr (COUNT * 2 == N && is_same<T, bf16>) \
        WGMMA_TYPED(N, "bf16", TAIL, __VA_ARGS__);    \
    else if constexpr (COUNT * 2 == N)                \
    WGMMA_TYPED(N, "f16", TAIL, __VA_ARGS__)

template <class T, bool ADD, bool TRANSPOSE_A, bool TRANSPOSE_B, int COUNT>
DEVICE void wgmma(f32 (&d)[COUNT], u64 a, u64 b) {
    static_assert(COUNT % 32 == 0 && COUNT <= 128, "no such width");
#define OPERANDS "l"(a), "l"(b), "n"((int)ADD), "n"((int)TRANSPOSE_A), "n"((int)TRANSPOSE_B)
    WGMMA(64, "%32, %33, %34, 1, 1, %35, %36", OPERANDS);
    WGMMA(128, "%64, %65, %66, 1, 1, %67, %68", OPERANDS);
    WGMMA(192, "%96, %97, %98, 1, 1, %99, %100", OPERANDS);
    WGMMA(256, "%128, %129, %130, 1, 1, %131, %132", OPERANDS);
#undef OPERANDS
}

// The narrowest product of an `a` in registers that has this many columns, and at least a slab's.
DEVICE constexpr int product_width(int columns) {
    return columns <= 64    ? 64
           : columns <= 128 ? (columns + 15) / 16 * 16
           : columns <= 192 ? (columns + 31) / 32 * 32
                            : 256;
}

template <class T, bool ADD, bool TRANSPOSE_B, int COUNT> DEVICE void wgmma(f32 (&d)[COUNT], const u32 *a, u64 b) {
    static_assert(COUNT == 4 || COUNT == 8 || COUNT == 16 || product_width(2 * COUNT) == 2 * COUNT, "no such width");
#define OPERANDS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"((int)ADD), "n"((int)TRANSPOSE_B)
    WGMMA(8, "{%4, %5, %6, %7}, %8, %9, 1, 1, %10", OPERANDS);
    WGMMA(16, "{%8, %9, %10, %11}, %12, %13, 1, 1, %14", OPERANDS);
    WGMMA(32, "{%16, %17, %18, %19}, %20, %21, 1, 1, %22", OPERANDS);
    WGMMA(64, "{%32, %33, %34, %35}, %36, %37, 1, 1, %38", OPERANDS);
    WGMMA(80, "{%40, %41, %42, %43}, %44, %45, 1, 1, %46", OPERANDS);
    WGMMA(96, "{%48, %49, %50, %51}, %52, %53, 1, 1, %54", OPERANDS);
    WGMMA(112, "{%56, %57, %58, %59}, %60, %61, 1, 1, %62", OPERANDS);
    WGMMA(128, "{%64, %65, %66, %67}, %68, %69, 1, 1, %70", OPERANDS);
    WGMMA(160, "{%80, %81, %82, %83}, %84, %85, 1, 1, %86", OPERANDS);
    WGMMA(192, "{%96, %97, %98, %99}, %100, %101, 1, 1, %102", OPERANDS);
    WGMMA(256, "{%128, %129, %130, %131}, %132, %133, 1, 1, %134", OPERANDS);
#undef OPERANDS
}

constexpr bool OVERWRITE = false, ACCUMULATE = true;

// Starts acc = a b, or acc += a b, over DEPTH terms.
template <class T, int DEPTH, bool ADD, int COUNT, bool TRANSPOSE_A, int A_SLAB, bool TRANSPOSE_B, int B_SLAB>
DEVICE void multiply(f32 (&acc)[COUNT], SharedOperand<TRANSPOSE_A, A_SLAB> a, SharedOperand<TRANSPOSE_B, B_SLAB> b) {
    wgmma<T, ADD, TRANSPOSE_A, TRANSPOSE_B>(acc, a.descriptor(0), b.descriptor(0));
#pragma unroll
    for (int step = 1; step < DEPTH / 16; step++)
        wgmma<T, ACCUMULATE, TRANSPOSE_A, TRANSPOSE_B>(acc, a.descriptor(step), b.descriptor(step));
}

template <class T, int DEPTH, bool ADD, int COUNT, bool TRANSPOSE_B, int B_SLAB>
DEVICE void multiply(f32 (&acc)[COUNT], const u32 (&a)[DEPTH / 4], SharedOperand<TRANSPOSE_B, B_SLAB> b) {
    wgmma<T, ADD, TRANSPOSE_B>(acc, a, b.descriptor(0));
#pragma unroll
    for (int step = 1; step < DEPTH / 16; step++)
        wgmma<T, ACCUMULATE, TRANSPOSE_B>(acc, a + 4 * step, b.descriptor(step));
}

// The compiler does not know that a product is still running. Pinning its registers before it starts and after it has
// been waited for keeps other uses of them from being moved in between.
template <int COUNT> DEVICE void pin(f32 (&values)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        asm volatile("" : "+f"(values[i])::"memory");
}

template <int COUNT> DEVICE void pin(u32 (&values)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        asm volatile("" : "+r"(values[i])::"memory");
}

template <class... Registers> DEVICE void begin_products(Registers &...registers) {
    (pin(registers), ...);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

// Makes a group of the products started since the last one.
DEVICE void commit_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the newest PENDING groups.
template <int PENDING, class... Registers> DEVICE void await_products(Registers &...registers) {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
    (pin(registers), ...);
}

template <class T, int COUNT> DEVICE void pack_accumulators(const f32 (&acc)[COUNT], u32 (&pairs)[COUNT / 2]) {
#pragma unroll
    for (int i = 0; i < COUNT / 2; i++)
        pairs[i] = pack2<T>(acc[2 * i], acc[2 * i + 1]);
}

template <int COUNT> DEVICE void clear_accumulators(f32 (&acc)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        acc[i] = 0;
}

// Which of a thread's two rows acc[i] is in, and its column, counted from the thread's first.
DEVICE constexpr int accumulator_row(int i) {
    return i / 2 % 2;
}

DEVICE constexpr int accumulator_column(int i) {
    return i / 4 * 8 + i % 2;
}

DEVICE int first_row_in_warp() {
    return threadIdx.x % 32 / 4;
}

DEVICE int first_column() {
    return threadIdx.x % 4 * 2;
}
