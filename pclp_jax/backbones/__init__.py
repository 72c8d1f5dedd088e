"""Backbones, the networks that turn pictures into features: their families, their names and their weights."""
