"""What `biastrace check` shows beyond the checks before a run."""
