"""biastrace beside stock transformers: `make bench`."""
