"""The networks that methods train, in Flax linen: the predictor with its heads, and SAGAN."""
