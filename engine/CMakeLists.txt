add_room(engine OpenMP::OpenMP_C PkgConfig::JANSSON PkgConfig::XXHASH m)
