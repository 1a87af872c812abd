"""P-values that hold for a whole family of tests."""

from collections.abc import Sequence

import numpy as np

from biastrace.stats.classification import Floats

_ROUNDING = 1e-9


def holm(p_values: Sequence[float]) -> Floats:
    """Valid however the tests depend on each other. NaN is no test."""
    raw = np.asarray(p_values, float)
    order = np.argsort(raw)[: (~np.isnan(raw)).sum()]
    corrected = np.full(len(raw), np.nan)
    corrected[order] = np.maximum.accumulate(raw[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return corrected


def standardised(statistics: Floats) -> Floats:
    """Each row of [test, 1 + draw] statistics, scaled by its own draws; 0 if it never varies."""
    centred = statistics - statistics.mean(1, keepdims=True)
    deviation = centred.std(1, keepdims=True)
    scaled: Floats = centred / np.where(deviation > _ROUNDING, deviation, np.inf)
    return scaled


def max_t(scores: Floats) -> Floats:
    """Westfall and Young's step-down p-values, for large values.

    `scores` is [test, 1 + draw], on one scale: the observed value, then those under the null.
    """
    order = np.argsort(scores[:, 0], kind="stable")
    largest = np.maximum.accumulate(scores[order], axis=0)
    shares = (largest >= scores[order, :1] - _ROUNDING).mean(1)
    corrected = np.empty(len(scores))
    corrected[order[::-1]] = np.maximum.accumulate(shares[::-1])
    return corrected
