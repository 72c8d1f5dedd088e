"""Checks of the machine, on made-up pictures."""
