add_room(engine OpenMP::OpenMP_C PkgConfig::JANSSON PkgConfig::XXHASH m)
target_compile_definitions(engine PUBLIC KEYSIEVE_VERSION="${PROJECT_VERSION}")
