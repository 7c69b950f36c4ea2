// FP8 products of 64 keys (operand A) with N query vectors (operand B), and the one order in which heads are summed.
#pragma once

#include "cuda/indexer/scorer.cuh"

constexpr int TILE_KEYS = 64, GROUP_THREADS = 128;

// In the 128-byte swizzle, the 16-byte chunk c of row r lies at chunk c ^ (r % 8).
DEVICE int swizzled(int row, int chunk) {
    return row * HOPPER_DIM + (chunk ^ row % 8) * 16;
}

// Describes swizzled rows at an address aligned to 1024 bytes. Adding 1 moves on by 16 bytes.
DEVICE uint64_t describe_rows(const void *rows) {
    constexpr uint64_t SWIZZLE_128 = 1, EIGHT_ROWS = 8 * HOPPER_DIM / 16;
    return SWIZZLE_128 << 62 | EIGHT_ROWS << 32 | 1 << 16 | shared_address(rows) >> 4;
}

// clang-format off
#define SUMS_8(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3]), \
                  "+f"(d[(i) + 4]), "+f"(d[(i) + 5]), "+f"(d[(i) + 6]), "+f"(d[(i) + 7])
#define SUMS_32(i) SUMS_8(i), SUMS_8((i) + 8), SUMS_8((i) + 16), SUMS_8((i) + 24)
#define NAMES_32 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26," \
                 "%27,%28,%29,%30,%31"
#define NAMES_64 NAMES_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53," \
                 "%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define NAMES_96 NAMES_64 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81,%82,%83,%84,%85," \
                 "%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define NAMES_112 NAMES_96 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111"
#define NAMES_128 NAMES_112 ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define MULTIPLY(n) "wgmma.mma_async.sync.aligned.m64n" #n "k32.f32.e4m3.e4m3 "

template <int Keep> DEVICE void multiply(float (&d)[128], uint64_t keys, uint64_t vectors) {
    asm volatile(MULTIPLY(256) "{" NAMES_128 "}, %128, %129, %130, 1, 1;"
                 : SUMS_32(0), SUMS_32(32), SUMS_32(64), SUMS_32(96) : "l"(keys), "l"(vectors), "n"(Keep));
}

template <int Keep> DEVICE void multiply(float (&d)[112], uint64_t keys, uint64_t vectors) {
    asm volatile(MULTIPLY(224) "{" NAMES_112 "}, %112, %113, %114, 1, 1;"
                 : SUMS_32(0), SUMS_32(32), SUMS_32(64), SUMS_8(96), SUMS_8(104) : "l"(keys), "l"(vectors), "n"(Keep));
}

template <int Keep> DEVICE void multiply(float (&d)[96], uint64_t keys, uint64_t vectors) {
    asm volatile(MULTIPLY(192) "{" NAMES_96 "}, %96, %97, %98, 1, 1;"
                 : SUMS_32(0), SUMS_32(32), SUMS_32(64) : "l"(keys), "l"(vectors), "n"(Keep));
}

template <int Keep> DEVICE void multiply(float (&d)[64], uint4 keys, uint64_t vectors) {
    asm volatile(MULTIPLY(128) "{" NAMES_64 "}, {%64, %65, %66, %67}, %68, %69, 1, 1;"
                 : SUMS_32(0), SUMS_32(32)
                 : "r"(keys.x), "r"(keys.y), "r"(keys.z), "r"(keys.w), "l"(vectors), "n"(Keep));
}

template <int Keep> DEVICE void multiply(float (&d)[32], uint4 keys, uint64_t vectors) {
    asm volatile(MULTIPLY(64) "{" NAMES_32 "}, {%32, %33, %34, %35}, %36, %37, 1, 1;"
                 : SUMS_32(0) : "r"(keys.x), "r"(keys.y), "r"(keys.z), "r"(keys.w), "l"(vectors), "n"(Keep));
}
// clang-format on

// A warpgroup's products with N vectors. Lane l of warp w receives keys 16 w + l / 4 and 8 more ("halves"), and the
// vectors are staged so that it receives N / 4 consecutive ones, from (l % 4) N / 4 on.
template <int N> struct Dots {
    static constexpr int LANE_VECTORS = N / 4;
    float values[N / 2];

    // The warpgroup copies vector i from source(i). A barrier must follow.
    template <class Source> static DEVICE void stage(uint8_t *to, Source source) {
        const int thread = int(threadIdx.x % GROUP_THREADS);
#pragma unroll
        for (int first = 0; first < N; first += GROUP_THREADS / 8) {
            const int column = first + thread / 8, vector = column % 8 / 2 * LANE_VECTORS + column / 8 * 2 + column % 2;
            *reinterpret_cast<uint4 *>(to + swizzled(column, thread % 8)) =
                __ldg(static_cast<const uint4 *>(source(vector)) + thread % 8);
        }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    }

    // `keys` are four steps of 32 dimensions, as descriptors or as register fragments.
    template <class Step> DEVICE void start(const Step (&keys)[4], uint64_t vectors) {
        asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        multiply<0>(values, keys[0], vectors);
#pragma unroll
        for (int step = 1; step < 4; step++) multiply<1>(values, keys[step], vectors + 2 * step);
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    }

    DEVICE void await() {
        asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
        for (int i = 0; i < N / 2; i++) asm volatile("" : "+f"(values[i])::"memory"); // keeps reads behind the wait
    }

    DEVICE float at(int vector, int half) const {
        return values[vector / 2 * 4 + 2 * half + vector % 2];
    }

    // A score adds four chains of Heads / 4 heads in pairs; this is the sum over Count vectors. The weights are halved,
    // since d + |d| is quicker than max(d, 0).
    template <int Heads, int Count> DEVICE float head_sum(const float *half_weights, int first, int half) const {
        if constexpr (Count > Heads / 4) {
            return head_sum<Heads, Count / 2>(half_weights, first, half) +
                   head_sum<Heads, Count / 2>(half_weights, first + Count / 2, half);
        } else {
            float sum = 0;
#pragma unroll
            for (int i = first; i < first + Count; i++)
                sum = fmaf(half_weights[i], at(i, half) + fabsf(at(i, half)), sum);
            return sum;
        }
    }
};

DEVICE const void *vector_of(const RowSet &rows, int row, int vector) {
    return static_cast<const uint8_t *>(rows.vectors) + (size_t(row) * rows.width + vector) * HOPPER_DIM;
}
