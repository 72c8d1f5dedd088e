"""PARD as a method: its training stage, the choice of its settings, and the refit to its cleaned labels."""
