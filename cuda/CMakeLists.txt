if(KEYSIEVE_CUDA)
  find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda PATH_SUFFIXES bin)
endif()
if(KEYSIEVE_CUDA AND CMAKE_CUDA_COMPILER)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_version)
  string(REGEX MATCH "release ([0-9.]+)" nvcc_version "${nvcc_version}")
  set(nvcc_version ${CMAKE_MATCH_1})
endif()

if(NOT nvcc_version VERSION_GREATER_EQUAL 12.5)
  if(KEYSIEVE_CUDA STREQUAL "REQUIRED")
    message(FATAL_ERROR "The CUDA back end needs nvcc 12.5 or newer")
  elseif(KEYSIEVE_CUDA)
    message(NOTICE "No nvcc 12.5 or newer was found: building without the CUDA back end")
  endif()
  add_library(cuda_backend STATIC absent.c)
  target_link_libraries(cuda_backend PUBLIC core)
  return()
endif()

set(architectures 80-real 90-real 80-virtual)
if(nvcc_version VERSION_GREATER_EQUAL 12.8)
  list(APPEND architectures 100-real 120-real)
endif()
set(KEYSIEVE_CUDA_CODE "${architectures}" CACHE STRING "Architectures of the kernels that run on any GPU")
set(CMAKE_CUDA_ARCHITECTURES ${KEYSIEVE_CUDA_CODE})
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
enable_language(CUDA)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_FLAGS_RELEASE "-O2")
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
find_package(CUDAToolkit REQUIRED)

# Contraction is off here too, since all the kernels that score a pair must round alike.
add_compile_options(--fmad=false --expt-relaxed-constexpr -lineinfo -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers)
if(KEYSIEVE_WERROR)
  add_compile_options(--Werror=all-warnings -Xcompiler=-Werror)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cu)
file(GLOB hopper_sources CONFIGURE_DEPENDS indexer/hopper_*.cu)
list(REMOVE_ITEM sources ${hopper_sources})

# wgmma exists on sm_90a alone, which CMake 3.22 cannot name.
add_library(cuda_hopper OBJECT ${hopper_sources})
set_target_properties(cuda_hopper PROPERTIES CUDA_ARCHITECTURES OFF)
target_compile_options(cuda_hopper PRIVATE -gencode=arch=compute_90a,code=sm_90a)

add_library(cuda_kernels OBJECT ${sources})

# The archive counts as C, so that the rooms above it link without knowing about CUDA.
add_library(cuda_backend STATIC $<TARGET_OBJECTS:cuda_kernels> $<TARGET_OBJECTS:cuda_hopper>)
set_target_properties(cuda_backend PROPERTIES LINKER_LANGUAGE C)
target_link_libraries(cuda_backend PUBLIC core PRIVATE CUDA::cudart_static stdc++)

# For the tests that capture graphs as a caller would.
target_include_directories(cuda_backend SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_definitions(cuda_backend INTERFACE KEYSIEVE_HAS_CUDA)
