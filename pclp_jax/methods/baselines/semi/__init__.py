"""The semi-supervised methods that PCLP is compared with."""
