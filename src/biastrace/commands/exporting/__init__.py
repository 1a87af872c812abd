"""What `biastrace export` needs from a study's results."""
