"""Self-training in closed form on fixed features: the engine, and `pclp_direct` and `tagger`, which run on it."""
