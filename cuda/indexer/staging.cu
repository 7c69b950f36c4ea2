// Brings queries and keys into the form that a scorer reads.
#include "cuda/elements.cuh"
#include "cuda/indexer/stages.cuh"

namespace {

constexpr int THREADS = 256, KEY_LANES = 8, CENTRE_KEYS = 1024;

__global__ void copy_rows(IndexerChunk chunk, RowChoice choice, DType type, RowBuffer to) {
    const size_t row = blockIdx.x, source = choice.at(int(blockIdx.x));
    for (int i = int(threadIdx.x); i < to.width * chunk.dim; i += THREADS) {
        const bool real = i < chunk.heads * chunk.dim;
        store_element(type, to.vectors, row * to.width * chunk.dim + i,
                      real ? load_element(chunk.type, chunk.q, source * chunk.heads * chunk.dim + i) : 0);
    }
    for (int i = int(threadIdx.x); i < to.width; i += THREADS)
        to.weights[row * to.width + i] = i < chunk.heads ? chunk.weights[source * chunk.heads + i] : 0;
    if (threadIdx.x > 0) return;
    to.ks[row] = chunk.ks ? chunk.ks[source] : 0;
    to.ke[row] = chunk.ke[source];
}

__global__ void copy_scales(KeySet keys) {
    const int key = int(blockIdx.x * THREADS + threadIdx.x);
    keys.stats[key] = {key < keys.count ? keys.scales[key] : 0};
}

// A key's size is its norm, except under wgmma. That one's error depends on the norms of the key's first 32, 64 and 96
// dimensions, and on the sum of the top binades of its four blocks. The size then covers the root mean square of those
// norms, that sum, and WGMMA_SIZE_SHARE of the whole norm.
__global__ void measure(KeySet keys, bool is_wgmma, const float *centre) {
    const int key = int(blockIdx.x * (THREADS / KEY_LANES) + threadIdx.x / KEY_LANES),
              source = min(key, keys.count - 1);
    const float scale = keys.scales[source];
    float squares = 0, prefix_squares = 0, binades = 0, offsets = 0;
#pragma unroll 4
    for (int first = 0; first < keys.dim; first += 4 * KEY_LANES) {
        const int column = first + lane_id() % KEY_LANES * 4;
        const float4 x = load_any_four(keys.type, keys.vectors, source, keys.dim, column);
        prefix_squares += squares;
        squares = add_dot(squares, x, x);
        if (is_wgmma) binades += binade(lanes_max(largest_magnitude(x), 1, KEY_LANES));
        const float4 origin = centre ? load_four<DTYPE_F32>(centre, 0, keys.dim, column) : float4{};
        const float4 offset = add_scaled(origin, -scale, x);
        offsets = add_dot(offsets, offset, offset);
    }
    const auto norm = [](float part) { return sqrtf(lanes_sum(part, 1, KEY_LANES) + SQUARES_FLOOR) * (1 + 0x1p-14F); };
    KeyStats stats = {scale, norm(squares), norm(offsets)};
    if (is_wgmma) stats.size = fmaxf(fmaxf(norm(prefix_squares / 3), binades), WGMMA_SIZE_SHARE * stats.size);
    if (scale < 0) stats.distance = NAN; // a negative scale turns the bound over, so the key must always survive
    if (lane_id() % KEY_LANES == 0) keys.stats[key] = stats;
}

// A warp to a dimension.
__global__ void average_keys(KeySet keys, float *centre) {
    const int count = min(keys.count, CENTRE_KEYS);
    float sum = 0;
#pragma unroll 32
    for (int i = lane_id(); i < count; i += 32) {
        const size_t key = size_t(keys.count) * i / count;
        sum = fmaf(keys.scales[key], load_element(keys.type, keys.vectors, key * keys.dim + blockIdx.x), sum);
    }
    sum = lanes_sum(sum);
    if (lane_id() == 0) centre[blockIdx.x] = sum / float(count);
}

// A warp to a key.
__global__ void copy_keys(KeySet keys, const int32_t *list, int stride, KeySet to, int row_bytes) {
    const size_t place = blockIdx.x * (THREADS / 32) + warp_id();
    const int source = min(int(place), to.count - 1);
    const size_t key = stride > 0 ? sampled_key(source, stride) : list[source];
    if (lane_id() == 0) to.stats[place] = keys.stats[key];
    char *row = static_cast<char *>(const_cast<void *>(to.vectors)) + place * row_bytes;
    for (int i = lane_id(); i < row_bytes; i += 32)
        row[i] = static_cast<const char *>(keys.vectors)[key * row_bytes + i];
}

} // namespace

void RowBuffer::carve_for(Carver &carve, const Scorer &scorer, int rows, int row_width, int dim) {
    width = row_width;
    carve(vectors, size_t(rows) * width * dim * dtype_size(scorer.vector_type));
    carve(weights, size_t(rows) * width);
    carve(ks, rows);
    carve(ke, rows);
}

Status stage_rows(Cuda &cuda, const Scorer &scorer, const IndexerChunk &chunk, RowChoice choice,
                  const RowBuffer &buffer, RowSet &rows, Error *error) {
    if (choice.step == 1 && buffer.width == chunk.heads && scorer.vector_type == chunk.type) {
        const size_t first = size_t(choice.first) * chunk.heads;
        rows = {choice.count,
                chunk.heads,
                static_cast<const char *>(chunk.q) + first * chunk.dim * dtype_size(chunk.type),
                chunk.weights + first,
                chunk.ks ? chunk.ks + choice.first : nullptr,
                chunk.ke + choice.first};
        return STATUS_OK;
    }
    rows = buffer.rows(choice.count);
    return launch(cuda, error, {dim3(choice.count), THREADS}, copy_rows, chunk, choice, scorer.vector_type, buffer);
}

Status note_scales(Cuda &cuda, const KeySet &keys, Error *error) {
    return launch(cuda, error, {dim3(keys.pitch() / THREADS), THREADS}, copy_scales, keys);
}

Status measure_keys(Cuda &cuda, const KeySet &keys, bool is_wgmma, const float *centre, Error *error) {
    return launch(cuda, error, {dim3(keys.pitch() * KEY_LANES / THREADS), THREADS}, measure, keys, is_wgmma, centre);
}

Status find_centre(Cuda &cuda, const KeySet &keys, float *centre, Error *error) {
    return launch(cuda, error, {dim3(keys.dim), 32}, average_keys, keys, centre);
}

Status gather_keys(Cuda &cuda, const KeySet &keys, const int32_t *list, int stride, const KeySet &to, Error *error) {
    return launch(cuda, error, {dim3(to.pitch() * 32 / THREADS), THREADS}, copy_keys, keys, list, stride, to,
                  keys.dim * int(dtype_size(keys.type)));
}
