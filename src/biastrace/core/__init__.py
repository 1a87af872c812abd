"""Errors, atomic files, Parquet and seeds."""
