"""Terms, frames with a slot for them, and the texts that the two make together."""
