"""A repair, before and after: in a terminal, on a page and in a model card."""
