"""Intervals for single rates, which stay honest at 0, at 1 and with a few rows."""

import numpy as np

from biastrace.stats.classification import Counts, Floats, ratio
from biastrace.stats.spread import Z


def wilson(successes: Counts, trials: Counts) -> tuple[Floats, Floats]:
    half = Z * np.sqrt(successes * (1 - ratio(successes, trials)) + Z**2 / 4)
    low, high = ((successes + Z**2 / 2 + side * half) / (trials + Z**2) for side in (-1, 1))
    return np.clip(low, 0, 1), np.clip(high, 0, 1)


def f1_with_interval(*, hits: Counts, support: Counts, predicted: Counts) -> Floats:
    """F1 is 2J / (1 + J), where J is the rate of hits among rows of the class or predicted so."""
    either = support + predicted - hits
    rates = np.array([ratio(hits, either), *wilson(hits, either)])
    return np.asarray(2 * rates / (1 + rates))
