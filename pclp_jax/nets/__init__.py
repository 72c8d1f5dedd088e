"""The networks, in Flax linen, and their pretrained weights."""
