"""Intervals for single rates, which stay honest at 0, at 1 and with a few rows."""

import numpy as np

from biastrace.stats.classification import Counts, Floats, ratio
from biastrace.stats.fairness import GroupedRows
from biastrace.stats.spread import Z


def wilson(successes: Counts, trials: Counts) -> tuple[Floats, Floats]:
    half = Z * np.sqrt(successes * (1 - ratio(successes, trials)) + Z**2 / 4)
    low, high = ((successes + Z**2 / 2 + side * half) / (trials + Z**2) for side in (-1, 1))
    return np.clip(low, 0, 1), np.clip(high, 0, 1)


def class_f1_with_interval(rows: GroupedRows, resampled: Counts) -> Floats:
    """[3, class]. F1 is 2J / (1 + J), with J the hits among rows that are or get the class."""
    totals = rows.totals_of(resampled)
    hits, either = totals["hits"].T, (totals["support"] + totals["predicted"] - totals["hits"]).T
    rate = ratio(hits, either)[:, 0]
    worth = rows.worth(hits, either, np.maximum(rows.independent_rows.sum(0), 1))
    rates = np.array([rate, *wilson(rate * worth, worth)])
    return np.asarray(2 * rates / (1 + rates))
