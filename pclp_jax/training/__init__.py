"""The one loop, with its sharding and checkpoints."""
