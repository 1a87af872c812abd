"""The sections of a study file that others build on."""
