"""Editing a trained checkpoint to lower its gap, within a budget of F1."""
