"""Formulas on arrays. Nothing here knows a model or a path."""
