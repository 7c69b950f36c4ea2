// Converts codes between the device's layout and the portable one.
#include "cuda/attention/codes.cuh"

#include "cuda/attention/kernels.cuh"

namespace {

template <bool ToDevice> __global__ void convert(BinaryIndex index, uint8_t *portable) {
    const int sequence = int(blockIdx.y), key = int(blockIdx.x * blockDim.x + threadIdx.x),
              bytes = CEIL_DIV(index.bits, 8);
    if (key >= index.capacity) return;
    const Codes codes(index);
    uint8_t *code = portable + (size_t(sequence) * index.capacity + key) * bytes;
    for (int byte = 0; byte < bytes; byte++) {
        uint32_t &word = codes.at(sequence, key, byte / 4);
        if (ToDevice)
            word = (byte % 4 ? word : 0) | uint32_t(code[byte]) << byte % 4 * 8;
        else
            code[byte] = uint8_t(word >> byte % 4 * 8);
    }
}

size_t portable_bytes(const BinaryIndex &index) {
    return size_t(index.sequences) * index.capacity * CEIL_DIV(index.bits, 8);
}

LaunchGrid thread_for_each_key(const BinaryIndex &index) {
    return {dim3(CEIL_DIV(index.capacity, 256), index.sequences), 256};
}

} // namespace

size_t cuda_code_bytes(int sequences, int capacity, int bits) {
    return sizeof(uint32_t) * sequences * ROUND_UP(size_t(capacity), CODE_TILE) * CEIL_DIV(bits, 32);
}

Status cuda_write_codes(Backend *backend, const BinaryIndex *index, const uint8_t *host, Error *error) {
    Cuda &cuda = cuda_of(backend);
    uint8_t *portable = nullptr;
    TRY(carve_scratch(cuda, error, [&](Carver &carve) { carve(portable, portable_bytes(*index)); }));
    TRY(cuda_upload(backend, portable, host, portable_bytes(*index), error));
    return launch(cuda, error, thread_for_each_key(*index), convert<true>, *index, portable);
}

Status cuda_read_codes(Backend *backend, const BinaryIndex *index, uint8_t *host, Error *error) {
    Cuda &cuda = cuda_of(backend);
    uint8_t *portable = nullptr;
    TRY(carve_scratch(cuda, error, [&](Carver &carve) { carve(portable, portable_bytes(*index)); }));
    TRY(launch(cuda, error, thread_for_each_key(*index), convert<false>, *index, portable));
    return cuda_download(backend, host, portable, portable_bytes(*index), error);
}
