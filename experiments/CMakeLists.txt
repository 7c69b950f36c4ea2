add_module(experiments db engine)
embed_files(study.c experiments/studies.json)
