"""How the model is run: the registry, configs, threads and clusters, compiling, model files."""
