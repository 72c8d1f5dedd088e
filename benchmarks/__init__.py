"""Measurements of accuracy, speed and memory. Run each as `python -m benchmarks.NAME`, or by its path."""
