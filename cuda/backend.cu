// Opens the device and provides its memory.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>

#include "cuda/device.cuh"
#include "cuda/timing.cuh"

// The least shared memory that any supported GPU gives a block (sm_86 and sm_89).
constexpr int PORTABLE_SHARED_LIMIT = 99 << 10;

Status cuda_check(cudaError_t result, Error *error) {
    if (result == cudaSuccess) return STATUS_OK;
    cudaGetLastError();
    if (result != cudaErrorMemoryAllocation)
        return FAIL(error, STATUS_FAILED, "CUDA error %s: %s", cudaGetErrorName(result), cudaGetErrorString(result));
    error_describe(error, "not enough GPU memory");
    error->lacks_memory = true;
    return STATUS_BAD_INPUT;
}

Status Buffer::reserve(size_t wanted, Error *error) {
    if (wanted <= size) return STATUS_OK;
    CUDA_TRY(cudaFree(memory));
    memory = nullptr;
    size = 0;
    const Status status = cuda_check(cudaMalloc(&memory, wanted), error);
    if (status == STATUS_OK)
        size = wanted;
    else
        error_add_context(error, "%.1f MiB of workspace", double(wanted) / (1 << 20));
    return status;
}

Status launch_kernel(Cuda &cuda, const void *kernel, const Grid &grid, void **arguments, Error *error) {
    if (grid.blocks.x == 0 || grid.blocks.y == 0 || grid.blocks.z == 0) return STATUS_OK;
    if (grid.shared_bytes > 0)
        CUDA_TRY(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, int(grid.shared_bytes)));
    if (grid.cooperative)
        CUDA_TRY(
            cudaLaunchCooperativeKernel(kernel, grid.blocks, grid.threads, arguments, grid.shared_bytes, cuda.stream));
    else
        CUDA_TRY(cudaLaunchKernel(kernel, grid.blocks, grid.threads, arguments, grid.shared_bytes, cuda.stream));
    return STATUS_OK;
}

static void *allocate_block(Allocator *allocator, size_t size) {
    void *block = nullptr;
    size = std::max<size_t>(size, 1);
    if (cudaMalloc(&block, size) == cudaSuccess &&
        cudaMemsetAsync(block, 0, size, static_cast<Cuda *>(allocator)->stream) == cudaSuccess)
        return block;
    cudaFree(block);
    cudaGetLastError();
    return nullptr;
}

static void release_block(Allocator *, void *block) {
    cudaFree(block);
}

static Status wait_for_kernels(Backend *backend, Error *error) {
    return cuda_check(cudaStreamSynchronize(cuda_of(backend).stream), error);
}

static Status copy_bytes(Backend *backend, void *to, const void *from, size_t size, Error *error) {
    return cuda_check(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, cuda_of(backend).stream), error);
}

Status cuda_upload(Backend *backend, void *to, const void *host, size_t size, Error *error) {
    TRY(copy_bytes(backend, to, host, size, error));
    return wait_for_kernels(backend, error);
}

Status cuda_download(Backend *backend, void *host, const void *from, size_t size, Error *error) {
    TRY(copy_bytes(backend, host, from, size, error));
    return wait_for_kernels(backend, error);
}

size_t cuda_free_bytes(Backend *) {
    size_t free = 0, total = 0;
    return cudaMemGetInfo(&free, &total) == cudaSuccess ? free : 0;
}

static void close_backend(Backend *backend) {
    Cuda *cuda = &cuda_of(backend);
    cudaStreamDestroy(cuda->stream);
    delete cuda;
}

static Status find_device(cudaDeviceProp &properties, Error *error) {
    int device = 0, driver = 0;
    if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0)
        return FAIL(error, STATUS_BAD_INPUT, "no NVIDIA driver is installed");
    cudaError_t result = cudaGetDevice(&device);
    if (result == cudaSuccess) result = cudaGetDeviceProperties(&properties, device);
    if (result != cudaSuccess) return FAIL(error, STATUS_BAD_INPUT, "no usable GPU: %s", cudaGetErrorString(result));
    if (properties.major < 8)
        return FAIL(error, STATUS_BAD_INPUT, "the %s is sm_%d%d, and the CUDA back end needs sm_80 or newer",
                    properties.name, properties.major, properties.minor);
    return STATUS_OK;
}

static void fill_tables(Cuda &cuda) {
    static_cast<Allocator &>(cuda) = {"GPU memory", allocate_block, release_block};
    cuda.Backend::name = "cuda";
    cuda.memory = &cuda;
    cuda.attention = &CUDA_ATTENTION;
    cuda.indexer = &CUDA_INDEXER;
    cuda.upload = cuda_upload;
    cuda.download = cuda_download;
    cuda.copy = copy_bytes;
    cuda.finish = wait_for_kernels;
    cuda.free_bytes = cuda_free_bytes;
    cuda.cold_copies = cuda_cold_copies;
    cuda.time = cuda_time;
    cuda.read_bandwidth = cuda_read_bandwidth;
    cuda.close = close_backend;
}

Status cuda_backend_open(Backend **backend, Error *error) {
    *backend = nullptr;
    cudaDeviceProp properties;
    TRY(find_device(properties, error));
    cudaStream_t stream = nullptr;
    CUDA_TRY(cudaStreamCreate(&stream));
    Cuda *cuda = new (std::nothrow) Cuda();
    if (!cuda) return FAIL(error, STATUS_FAILED, "out of memory");

    const char *path = getenv("KEYSIEVE_CUDA_PATH");
    const bool portable = path && strcmp(path, "portable") == 0;
    fill_tables(*cuda);
    snprintf(cuda->device, sizeof cuda->device, "%.200s%s", properties.name, portable ? " (portable path)" : "");
    cuda->stream = stream;
    cuda->multiprocessors = properties.multiProcessorCount;
    cuda->shared_limit = portable ? PORTABLE_SHARED_LIMIT : int(properties.sharedMemPerBlockOptin);
    cuda->l2_bytes = properties.l2CacheSize;
    cuda->hopper = properties.major == 9 && !portable;
    *backend = cuda;
    return STATUS_OK;
}
