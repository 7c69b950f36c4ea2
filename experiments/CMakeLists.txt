add_room(experiments db engine)
