"""A run as a stock checkpoint with a model card."""
