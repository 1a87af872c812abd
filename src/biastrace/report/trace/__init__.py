"""The trace of one model, for the terminal, a page and a notebook."""
