"""Drafting a study file from a data file: `biastrace init`."""
