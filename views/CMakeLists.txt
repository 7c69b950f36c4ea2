add_module(views engine)
