"""What a repair learns from, chooses on and reports on, kept apart from each other."""
