"""PARD, and the partial-label methods that it is compared with."""
