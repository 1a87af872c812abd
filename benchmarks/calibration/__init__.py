"""How often verdicts are wrong, on simulated results whose truth is known."""
