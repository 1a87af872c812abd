"""Measures of predictions that were made elsewhere."""
