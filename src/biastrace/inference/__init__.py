"""What a trained run is asked for: predictions and dumps."""
