// Copies rows out of a strided or paged cache, for the kernels that want them one after another. A warp takes a row.
#include "cuda/attention/kernels.cuh"
#include "cuda/attention/request.cuh"

namespace {

constexpr int WARPS = 8;

// `Unit` is as many bytes as every row's start and size are a multiple of.
template <class Unit>
__global__ void gather(const __grid_constant__ KvCache cache, RowSample sample, int element_bytes, Unit *to) {
    const int row = int(blockIdx.x) * WARPS + warp_id(), sequence = int(blockIdx.y);
    if (row >= sample.count) return;
    const Request request(cache, Decode{}, sequence / cache.kv_heads);
    const size_t place = request.row_place(cache, sample.values ? cache.v_strides : cache.k_strides,
                                           sequence % cache.kv_heads, sample.first + row * sample.spacing);
    const char *from = static_cast<const char *>(sample.values ? cache.v : cache.k) + place * element_bytes;
    const int units = (sample.values ? cache.value_dim : cache.dim) * element_bytes / int(sizeof(Unit));
    to += (size_t(sequence) * (sample.count + sample.gap) + row) * units;
    for (int i = lane_id(); i < units; i += 32) to[i] = reinterpret_cast<const Unit *>(from)[i];
}

} // namespace

Status cuda_gather_rows(Backend *backend, const KvCache *cache, const RowSample *sample, void *to, Error *error) {
    const LaunchGrid grid = {dim3(CEIL_DIV(sample->count, WARPS), cache->sequences), 32 * WARPS};
    const int element_bytes = int(dtype_size(cache->type));
    if ((sample->values ? cache_value_bytes(cache) : cache_key_bytes(cache)) % sizeof(uint4) == 0)
        return launch(cuda_of(backend), error, grid, gather<uint4>, *cache, *sample, element_bytes,
                      static_cast<uint4 *>(to));
    return launch(cuda_of(backend), error, grid, gather<uint16_t>, *cache, *sample, element_bytes,
                  static_cast<uint16_t *>(to));
}
