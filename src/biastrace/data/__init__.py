"""From raw files to rows, splits and training variants."""
