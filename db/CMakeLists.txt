add_room(db engine PkgConfig::SQLITE)
