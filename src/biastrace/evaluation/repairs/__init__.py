"""Whether a changed model flips less, and is otherwise the same."""
