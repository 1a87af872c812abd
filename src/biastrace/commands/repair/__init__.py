"""`biastrace repair`: from one model to a folder that can be shipped."""
