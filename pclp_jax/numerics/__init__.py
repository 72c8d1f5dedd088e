"""Closed forms on NumPy arrays: ridge, kernels, calibration and scaling."""
