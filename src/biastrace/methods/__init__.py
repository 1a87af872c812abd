"""The ways to train a classifier, one module each."""
