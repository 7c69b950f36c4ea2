add_module(db engine PkgConfig::SQLITE)
