"""The optional analyses of a study, one module each."""
