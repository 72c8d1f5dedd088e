"""Checks of the machine, on synthetic pictures."""
