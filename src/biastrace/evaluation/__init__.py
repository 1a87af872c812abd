"""Metrics, and the tests behind verdicts."""
