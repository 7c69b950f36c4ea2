add_room(experiments db engine)
embed_files(study.c experiments/studies.json)
