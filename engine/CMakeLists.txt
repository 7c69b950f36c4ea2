add_module(engine OpenMP::OpenMP_C PkgConfig::JANSSON PkgConfig::XXHASH PkgConfig::ZIP m)
target_compile_definitions(engine PUBLIC KEYSIEVE_VERSION="${PROJECT_VERSION}")

embed_files(workloads/formats/samples.c experiments/samples/smollm2.safetensors experiments/samples/indexer.safetensors)
