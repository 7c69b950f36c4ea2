// Stands in for the CUDA back end in a build without nvcc.
#include "cuda/cuda_backend.h"

Status cuda_backend_open(Backend **backend, Error *error) {
    *backend = NULL;
    return FAIL(error, STATUS_BAD_INPUT, "this build has no CUDA back end: install the CUDA Toolkit and build again");
}

Status cuda_backend_open_device(int device, Backend **backend, Error *error) {
    (void)device;
    return cuda_backend_open(backend, error);
}
