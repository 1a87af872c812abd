"""Integrated gradients: a change split among gates that all go from 0 to 1 together."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from biastrace.stats.classification import Floats

Slopes = Callable[[NDArray[np.int64], Floats], Floats]
"""From [n] rows and a point of the path for each, to the [n, gate] slopes there."""
_STEPS = (3, 8, 24)
_LARGEST_MISS = 0.1


class Parts(NamedTuple):
    parts: Floats
    """[row, gate]. Each row adds up to its total."""
    missed: Floats
    """[row]: what the integration itself left of that total."""


def integrated_gradients(slopes: Slopes, totals: Floats) -> Parts:
    """Each gate's slope, integrated over the path by Gauss and Legendre's rule.

    The integrals of a row must add up to its known total. Where they miss it by more than a tenth
    of the mean total's size, the row gets more steps. What is missed then is dealt to the gates in
    proportion to their sizes.
    """
    rows, parts = np.arange(len(totals)), np.empty(0)
    for steps in _STEPS:
        points, weights = np.polynomial.legendre.leggauss(steps)
        found = slopes(rows.repeat(steps), np.tile((points + 1) / 2, len(rows)))
        parts = parts if parts.size else np.empty((len(totals), found.shape[1]))
        parts[rows] = weights / 2 @ found.reshape(len(rows), steps, -1)
        missed = totals - parts.sum(1)
        rows = np.flatnonzero(np.abs(missed) > _LARGEST_MISS * np.abs(totals).mean())
        if not len(rows):
            break
    sizes = np.abs(parts)
    portions = sizes / np.maximum(sizes.sum(1, keepdims=True), np.finfo(float).tiny)
    return Parts(parts + missed[:, None] * portions, missed)
