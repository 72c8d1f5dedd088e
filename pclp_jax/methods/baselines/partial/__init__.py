"""The partial-label methods that PARD is compared with."""
