"""The questions that a study answers, each with an estimate, an interval and a sentence."""
