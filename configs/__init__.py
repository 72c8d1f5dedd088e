"""The shipped configs; `--config=NAME` finds them wherever the package is installed."""
