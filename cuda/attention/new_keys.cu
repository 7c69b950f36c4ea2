// Encodes a step's new keys in a launch of its own, where the fused step has no blocks to spare for them. new_keys.cuh
// has the arithmetic.
#include "cuda/attention/new_keys.cuh"

#include "cuda/timing.cuh"

namespace {

struct EncodeJob {
    KvCache cache;
    BinaryIndex index;
    Decode decode;
};

// A block to each new key of each sequence.
template <class Gram> __global__ __launch_bounds__(TEAM_THREADS, 1) void encode(const __grid_constant__ EncodeJob job) {
    extern __shared__ __align__(16) char memory[];
    const int sequence = int(blockIdx.x % job.cache.sequences), back = int(blockIdx.x / job.cache.sequences);
    NewKeys<Gram>(job.cache, job.decode, job.index, memory, sequence, 1).encode(back, [](int, uint32_t) {});
}

template <class Gram> Status launch_encode(Cuda &cuda, const EncodeJob &job, Error *error) {
    const size_t blocks = size_t(job.cache.sequences) * job.decode.new_keys;
    if (blocks > INT32_MAX) return FAIL(error, STATUS_BAD_INPUT, "a step cannot add %d keys", job.decode.new_keys);
    const LaunchGrid grid = {dim3(blocks), TEAM_THREADS, size_t(NewKeys<Gram>::bytes_of_key(job.cache.dim))};
    TRY(launch(cuda, error, grid, encode<Gram>, job));
    return mark_stage(cuda, "append", error);
}

} // namespace

Status encode_new_keys(Cuda &cuda, const KvCache &cache, const BinaryIndex &index, const Decode &decode, Error *error) {
    const EncodeJob job = {cache, index, decode};
    if (index.bits <= 64) return launch_encode<SharedGram<2>>(cuda, job, error);
    if (index.bits <= 128) return launch_encode<SharedGram<4>>(cuda, job, error);
    if (NewKeys<SharedGram<MOST_WORDS>>::bytes_of_key(cache.dim) <= cuda.shared_limit)
        return launch_encode<SharedGram<MOST_WORDS>>(cuda, job, error);
    return launch_encode<GlobalGram>(cuda, job, error);
}
