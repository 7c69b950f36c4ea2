#include "engine/cpu/cpu.h"

#include "engine/reference/reference.h"

Status cpu_backend_open(Backend **backend, Error *error) {
    return reference_backend_open(backend, error);
}
