# The core is what the library needs: it reads no file format. The library's own entry points are listed apart.
file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS base/*.c kernels/*.c methods/*.c)
add_library(core STATIC ${core_sources} ops/plan.c ops/reads.c)
target_link_libraries(core PUBLIC OpenMP::OpenMP_C m)
target_compile_definitions(core PUBLIC KEYSIEVE_VERSION="${PROJECT_VERSION}")

add_library(entry_points OBJECT ops/decoder.c ops/host_indexer.c ops/keysieve.c ops/keysieve_indexer.c ops/keysieve_ops.c ops/library.c)
target_link_libraries(entry_points PUBLIC core Threads::Threads)

if(NOT (JANSSON_FOUND AND XXHASH_FOUND AND ZIP_FOUND))
  message(NOTICE "jansson, xxhash or libzip is missing: the library will refuse parameters that name files")
  return()
endif()
file(GLOB_RECURSE sources CONFIGURE_DEPENDS workloads/*.c replay/*.c)
add_library(engine STATIC ${sources})
target_link_libraries(engine PUBLIC core PkgConfig::JANSSON PkgConfig::XXHASH PkgConfig::ZIP)
embed_files(workloads/formats/samples.c experiments/samples/smollm2.safetensors experiments/samples/indexer.safetensors)
