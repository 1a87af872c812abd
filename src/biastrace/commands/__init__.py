"""What the commands do. `api.py` is their Python face."""
