"""`biastrace trace`: where one model's bias comes from, now, with no study."""
