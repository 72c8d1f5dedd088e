"""The encoder of texts, whose backbone is always frozen."""
