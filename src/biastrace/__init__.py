"""Measure and locate bias in fine-tuned text classifiers."""
