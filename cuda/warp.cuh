// Device helpers that every GPU from sm_80 on has: lanes, reductions, asynchronous copies and matrix fragments.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#define DEVICE __device__ __forceinline__
// Moves a branch's code out of the way. A jump over code waits for the instructions behind it to be fetched.
#define RARELY(condition) __builtin_expect(bool(condition), false)

constexpr unsigned ALL_LANES = 0xFFFFFFFFU;

DEVICE int lane_id() {
    return int(threadIdx.x % 32);
}

DEVICE int warp_id() {
    return int(threadIdx.x / 32);
}

// Tells the compiler that all lanes hold the same value, so that branches on it need no handling of divergence.
DEVICE int uniform(int value) {
    return __shfl_sync(ALL_LANES, value, 0);
}

// Over the lanes whose numbers differ only in the bits from `first` up to, but not including, `end`.
template <class T> DEVICE T lanes_sum(T value, int first = 1, int end = 32) {
#pragma unroll
    for (int step = first; step < end; step *= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

DEVICE float lanes_max(float value, int first = 1, int end = 32) {
#pragma unroll
    for (int step = first; step < end; step *= 2) value = fmaxf(value, __shfl_xor_sync(ALL_LANES, value, step));
    return value;
}

// The sum over this lane and all higher ones.
DEVICE int suffix_sum(int value) {
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
        const int higher = __shfl_down_sync(ALL_LANES, value, step);
        if (lane_id() + step < 32) value += higher;
    }
    return value;
}

DEVICE int bit_width(unsigned value) {
    return 32 - __clz(int(value));
}

// An unsigned number that orders floats as they compare, with -0 equal to +0.
DEVICE uint32_t ordered_bits(float value) {
    const uint32_t bits = __float_as_uint(value + 0.0F);
    return bits ^ (uint32_t(int(bits) >> 31) | 0x80000000U);
}

DEVICE float from_ordered_bits(uint32_t bits) {
    return __uint_as_float(bits ^ (uint32_t(int(~bits) >> 31) | 0x80000000U));
}

DEVICE unsigned dynamic_shared_bytes() {
    unsigned bytes = 0;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
    return bytes;
}

DEVICE uint32_t shared_address(const void *pointer) {
    return uint32_t(__cvta_generic_to_shared(pointer));
}

// A cache policy for lines that L2 should drop before others.
DEVICE uint64_t evict_first() {
    uint64_t policy = 0;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    return policy;
}

// Copies 16 bytes to shared memory, or writes zeros there unless `real`.
DEVICE void copy_async_16(uint32_t to, const void *from, bool real = true) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(real ? 16 : 0) : "memory");
}

// The same for a long run of memory that is read once: L2 fetches 256 bytes at a time, and drops them first.
DEVICE void stream_async_16(uint32_t to, const void *from, bool real) {
    const uint64_t policy = evict_first();
    asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::256B [%0], [%1], 16, %2, %3;" ::"r"(to), "l"(from),
                 "r"(real ? 16 : 0), "l"(policy)
                 : "memory");
}

// A load from such a run, which passes L1 by.
DEVICE uint4 stream_16(const void *from) {
    const uint64_t policy = evict_first();
    uint4 to;
    asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.L2::256B.v4.b32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
                 : "l"(from), "l"(policy));
    return to;
}

DEVICE void copy_async_4(uint32_t to, const void *from, bool real = true) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from), "r"(real ? 4 : 0) : "memory");
}

DEVICE void commit_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits until at most `Pending` of this thread's groups of copies are still on their way.
template <int Pending> DEVICE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

DEVICE uint4 load_shared_16(uint32_t from) {
    uint4 to;
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
                 : "r"(from)
                 : "memory");
    return to;
}

// A predicated store, where the compiler might branch around the address's arithmetic.
DEVICE void store_shared_if(bool wanted, int *to, int value) {
    asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %0, 0;\n@p st.shared.b32 [%1], %2;\n}" ::"r"(int(wanted)),
                 "r"(shared_address(to)), "r"(value)
                 : "memory");
}

// The same to global memory.
// NOLINTBEGIN(readability-non-const-parameter): the assembly writes through the pointer
DEVICE void store_if(bool wanted, float *to, float value) {
    asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %0, 0;\n@p st.global.f32 [%1], %2;\n}" ::"r"(int(wanted)), "l"(to),
                 "f"(value)
                 : "memory");
}

DEVICE void store_if(bool wanted, uint16_t *to, uint16_t value) {
    asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %0, 0;\n@p st.global.b16 [%1], %2;\n}" ::"r"(int(wanted)), "l"(to),
                 "h"(value)
                 : "memory");
}
// NOLINTEND(readability-non-const-parameter)

// Asks for a line to be brought into L2.
DEVICE void prefetch_line(const void *from) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(from));
}

// The same for a run of bytes, by all threads of the block.
DEVICE void prefetch_lines(const void *from, unsigned bytes) {
#pragma unroll 1
    for (unsigned at = 64 * threadIdx.x; at < bytes; at += 64 * blockDim.x)
        prefetch_line(static_cast<const char *>(from) + at);
}

// The same by the block's last warp, in one instruction where there is one. Start and size are multiples of 16.
DEVICE void prefetch_span(const void *from, unsigned bytes) {
#if __CUDA_ARCH__ >= 900
    if (threadIdx.x == blockDim.x - 32)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
#else
    if (threadIdx.x < blockDim.x - 32) return;
    for (unsigned at = 64 * lane_id(); at < bytes; at += 64 * 32) prefetch_line(static_cast<const char *>(from) + at);
#endif
}

// Four 8 x 8 matrices of 16-bit items; lane l gives the address of row l % 8 of matrix l / 8.
DEVICE uint4 load_matrices(uint32_t row) {
    uint4 to;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
                 : "r"(row)
                 : "memory");
    return to;
}

DEVICE uint4 load_matrices_transposed(uint32_t row) {
    uint4 to;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
                 : "r"(row)
                 : "memory");
    return to;
}

DEVICE uint32_t transpose_matrix(uint32_t matrix) {
    asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(matrix));
    return matrix;
}

// Two tf32 numbers that add up to a float, to within 2^-21 of it.
DEVICE uint32_t tf32_head(float x) {
    return __float_as_uint(x) & 0xFFFFE000U;
}

DEVICE uint32_t tf32_tail(float x) {
    return __float_as_uint(x - __uint_as_float(tf32_head(x)));
}

// sums += a * b for a 16 x 8 tile. Lane l holds rows l / 4 and l / 4 + 8, and columns 2 (l % 4) and the next.
#define DEFINE_MMA(name, shape, type)                                                                                  \
    DEVICE void name(float(&sums)[4], uint4 a, uint2 b) {                                                              \
        asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "                                            \
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                          \
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                               \
            : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));                                             \
    }
DEFINE_MMA(mma_f16, "m16n8k16", "f16")
DEFINE_MMA(mma_bf16, "m16n8k16", "bf16")
DEFINE_MMA(mma_tf32, "m16n8k8", "tf32")
#undef DEFINE_MMA
