"""Running a text with parts of the model set to what they give for a text with another term."""
