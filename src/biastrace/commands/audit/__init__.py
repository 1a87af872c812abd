"""`biastrace audit`: one model, now, with no study."""
