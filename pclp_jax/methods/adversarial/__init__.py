"""PCLP as its paper has it: a pseudo-label generator that is trained against a causal prior, and then a predictor."""
