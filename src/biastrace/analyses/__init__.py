"""The optional analyses of a study, one folder each."""
