"""Pretrained networks from pictures to features: their modules, their weights and the feature cache."""
