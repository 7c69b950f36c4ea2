add_room(engine OpenMP::OpenMP_C PkgConfig::JANSSON PkgConfig::XXHASH PkgConfig::ZIP m)
target_compile_definitions(engine PUBLIC KEYSIEVE_VERSION="${PROJECT_VERSION}")

set(samples ${PROJECT_SOURCE_DIR}/experiments/samples)
set_source_files_properties(formats/samples.c PROPERTIES COMPILE_DEFINITIONS SAMPLES_DIR="${samples}"
                            OBJECT_DEPENDS "${samples}/smollm2.safetensors;${samples}/indexer.safetensors")
