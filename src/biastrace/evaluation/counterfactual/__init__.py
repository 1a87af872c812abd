"""The counterfactual audit: how a model's scores move when only a term changes."""
