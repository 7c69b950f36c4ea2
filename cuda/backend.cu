// Opens the device and provides its memory.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>

#include "cuda/attention/team.cuh"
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

// Even freeing nothing would spoil a graph that some thread is capturing.
void Buffer::release() {
    if (memory) cudaFree(memory);
    memory = nullptr;
    size = 0;
}

Status Buffer::reserve(size_t wanted, Error *error) {
    if (wanted <= size) return STATUS_OK;
    release();
    const Status status = cuda_check(cudaMalloc(&memory, wanted), error);
    if (status == STATUS_OK)
        size = wanted;
    else
        error_add_context(error, "%.1f MiB of workspace", double(wanted) / (1 << 20));
    return status;
}

Status find_scratch(Cuda &cuda, size_t bytes, char *&memory, Error *error) {
    Workspace *workspace = cuda.workspace;
    if (!workspace) {
        TRY(cuda.scratch.reserve(bytes, error));
        memory = cuda.scratch.memory;
        return STATUS_OK;
    }
    const size_t end = outbox_bytes(cuda) + bytes;
    if (workspace->measuring) workspace->bytes = std::max(workspace->bytes, end);
    if (end > workspace->bytes)
        return FAIL(error, STATUS_FAILED,
                    "with the SMs that it can have, this step needs a larger workspace than planned");
    memory = workspace->memory ? workspace->memory + outbox_bytes(cuda) : nullptr;
    return STATUS_OK;
}

Status launch_kernel(Cuda &cuda, const void *kernel, const LaunchGrid &grid, void **arguments, Error *error) {
    if (grid.blocks.x == 0 || grid.blocks.y == 0 || grid.blocks.z == 0) return STATUS_OK;
    if (cuda.workspace && cuda.workspace->measuring) {
        // Any workspace has outboxes. Asking about the kernel also loads it, which a step should not have to do.
        cuda.workspace->bytes = std::max(cuda.workspace->bytes, outbox_bytes(cuda));
        cudaFuncAttributes attributes;
        return cuda_check(cudaFuncGetAttributes(&attributes, kernel), error);
    }
    if (grid.shared_bytes > 0) {
        // The limit is the kernel's and not the launch's, so threads that share a kernel must agree on it.
        cudaFuncAttributes attributes;
        CUDA_TRY(cudaFuncGetAttributes(&attributes, kernel));
        if (size_t(attributes.maxDynamicSharedSizeBytes) < grid.shared_bytes)
            CUDA_TRY(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                          cuda.shared_limit - int(attributes.sharedSizeBytes)));
    }
    if (!grid.cooperative)
        return cuda_check(
            cudaLaunchKernel(kernel, grid.blocks, grid.threads, arguments, grid.shared_bytes, cuda.stream), error);
    const cudaError_t result =
        cudaLaunchCooperativeKernel(kernel, grid.blocks, grid.threads, arguments, grid.shared_bytes, cuda.stream);
    // MPS or a green context may leave this process fewer SMs than the card has.
    if (result == cudaErrorCooperativeLaunchTooLarge) cuda.team_blocks = int(grid.blocks.x) * 7 / 8;
    return cuda_check(result, error);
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

static Status enter_device(Backend *backend, void *stream, Error *error) {
    Cuda &cuda = cuda_of(backend);
    CUDA_TRY(cudaGetDevice(&cuda.callers_device));
    if (cuda.callers_device != cuda.device_number) CUDA_TRY(cudaSetDevice(cuda.device_number));
    cuda.stream = static_cast<cudaStream_t>(stream);
    return STATUS_OK;
}

static void leave_device(Backend *backend, bool release_scratch) {
    Cuda &cuda = cuda_of(backend);
    if (release_scratch) {
        cuda.scratch.release();
        cuda.own_outboxes.release();
    }
    cuda.stream = cuda.own_stream;
    if (cuda.callers_device != cuda.device_number) cudaSetDevice(cuda.callers_device);
}

static void close_backend(Backend *backend) {
    Cuda *cuda = &cuda_of(backend);
    if (cuda->own_stream) cudaStreamDestroy(cuda->own_stream);
    delete cuda;
}

static Status check_driver(int &devices, Error *error) {
    int driver = 0;
    if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0)
        return FAIL(error, STATUS_BAD_INPUT, "no NVIDIA driver is installed");
    const cudaError_t result = cudaGetDeviceCount(&devices);
    cudaGetLastError();
    if (result == cudaErrorInsufficientDriver)
        return FAIL(error, STATUS_BAD_INPUT,
                    "the NVIDIA driver supports CUDA %d.%d, and keysieve was built with %d.%d: update the driver, or "
                    "build with an older toolkit",
                    driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
    if (const char *visible = getenv("CUDA_VISIBLE_DEVICES"); result == cudaErrorNoDevice && visible)
        return FAIL(error, STATUS_BAD_INPUT, "no GPU is visible, with CUDA_VISIBLE_DEVICES='%s'", visible);
    if (result != cudaSuccess) return FAIL(error, STATUS_BAD_INPUT, "no usable GPU: %s", cudaGetErrorString(result));
    return STATUS_OK;
}

static Status find_device(int &device, cudaDeviceProp &properties, Error *error) {
    int devices = 0;
    TRY(check_driver(devices, error));
    if (device >= devices) return FAIL(error, STATUS_BAD_INPUT, "there is no GPU %d: %d are visible", device, devices);
    if (device == CUDA_CURRENT_DEVICE) CUDA_TRY(cudaGetDevice(&device));
    CUDA_TRY(cudaGetDeviceProperties(&properties, device));
    if (properties.major >= 8) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "the %s is sm_%d%d, and the CUDA back end needs sm_80 or newer",
                properties.name, properties.major, properties.minor);
}

static __global__ void do_nothing() {}

// Asking about a kernel is the first call that needs a context on the device, and code that runs on it.
static Status check_usable(Cuda &cuda, const cudaDeviceProp &properties, Error *error) {
    cudaFuncAttributes attributes;
    TRY(enter_device(&cuda, nullptr, error));
    const cudaError_t result = cudaFuncGetAttributes(&attributes, do_nothing);
    cudaGetLastError();
    leave_device(&cuda, false);
    if (result == cudaErrorNoKernelImageForDevice || result == cudaErrorInvalidDeviceFunction ||
        result == cudaErrorUnsupportedPtxVersion)
        return FAIL(error, STATUS_BAD_INPUT,
                    "this build has no code for the %s: build with -DKEYSIEVE_CUDA_CODE=%d%d-real", properties.name,
                    properties.major, properties.minor);
    if (result == cudaSuccess) return STATUS_OK;
    return FAIL(error, STATUS_BAD_INPUT, "the %s cannot be opened: %s", properties.name, cudaGetErrorString(result));
}

static void fill_tables(Cuda &cuda) {
    static_cast<Allocator &>(cuda) = {"GPU memory", allocate_block, release_block};
    cuda.Backend::name = "cuda";
    cuda.memory = &cuda;
    cuda.attention = &CUDA_ATTENTION;
    cuda.indexer = &CUDA_INDEXER;
    cuda.enter = enter_device;
    cuda.leave = leave_device;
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

Status cuda_backend_open_device(int device, Backend **backend, Error *error) {
    *backend = nullptr;
    cudaDeviceProp properties;
    TRY(find_device(device, properties, error));
    std::unique_ptr<Cuda> cuda(new (std::nothrow) Cuda());
    if (!cuda) return FAIL(error, STATUS_FAILED, "out of memory");

    const char *path = getenv("KEYSIEVE_CUDA_PATH");
    const bool portable = path && strcmp(path, "portable") == 0, crowded = path && strcmp(path, "crowded") == 0;
    fill_tables(*cuda);
    snprintf(cuda->device, sizeof cuda->device, "%.200s%s", properties.name, portable ? " (portable path)" : "");
    cuda->device_number = device;
    cuda->multiprocessors = properties.multiProcessorCount;
    cuda->outbox_count = cuda->team_blocks = properties.multiProcessorCount * (crowded ? 2 : 1);
    cuda->shared_limit = portable ? PORTABLE_SHARED_LIMIT : int(properties.sharedMemPerBlockOptin);
    cuda->l2_bytes = properties.l2CacheSize;
    cuda->hopper = properties.major == 9 && !portable;
    TRY(check_usable(*cuda, properties, error));
    *backend = cuda.release();
    return STATUS_OK;
}

Status cuda_backend_open(Backend **backend, Error *error) {
    TRY(cuda_backend_open_device(CUDA_CURRENT_DEVICE, backend, error));
    Cuda &cuda = cuda_of(*backend);
    const Status status = cuda_check(cudaStreamCreate(&cuda.own_stream), error);
    cuda.stream = cuda.own_stream;
    if (status == STATUS_OK) return STATUS_OK;
    close_backend(*backend);
    *backend = nullptr;
    return status;
}
