"""One run of a method, from its inputs to its record."""
