add_room(views engine)
