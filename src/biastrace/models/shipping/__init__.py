"""A changed model as a folder to deploy: the original's files, and only what had to change."""
