"""Fine-tuning that can be interrupted and resumed."""
