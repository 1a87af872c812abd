"""Pretrained models, run without padding through one attention function."""
