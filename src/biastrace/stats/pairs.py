"""Statistics of distances between runs. Each run is in many pairs, so runs are the units.

`distances` is [..., run, run], symmetric and 0 on the diagonal, and `side` marks one set of runs.
"""

import math
from collections.abc import Callable
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from biastrace.core.seeds import random_stream
from biastrace.stats.classification import Floats
from biastrace.stats.spread import SeedPart, Spread

Mask = NDArray[np.bool_]
_MOST_LABELLINGS = 5000


def mean_distance(distances: Floats, first: Mask, second: Mask) -> Floats:
    """Over pairs of different runs, one of each set. Masks of [labelling, run] add a last axis."""
    pairs = first.sum(-1) * second.sum(-1) - (first & second).sum(-1)
    total = ((distances @ first.T.astype(float)) * second.T).sum(-first.ndim)
    mean: Floats = total / np.where(pairs > 0, pairs, np.nan)
    return mean


def separation(distances: Floats, first: Mask, second: Mask) -> Floats:
    """The mean distance between the sets, minus the mean of those within each."""
    within = mean_distance(distances, first, first) + mean_distance(distances, second, second)
    return mean_distance(distances, first, second) - within / 2


def labellings(side: Mask) -> Mask:
    """[labelling, run], starting with `side`: all of them when few, and else a sample."""
    runs, count = len(side), int(side.sum())
    if math.comb(runs, count) > _MOST_LABELLINGS:
        others = random_stream("labels").permuted(np.tile(side, (_MOST_LABELLINGS, 1)), axis=1)
    else:
        every = np.array([np.isin(range(runs), one) for one in combinations(range(runs), count)])
        others = every[(every != side).any(1)]
    return np.vstack([side, others])


def smallest_p(first: int, second: int) -> float:
    """With equal sets, swapping them changes nothing."""
    return (1 + (first == second)) / math.comb(first + second, first)


def jackknife(
    statistic: Callable[[Floats, Mask, Mask], Floats], distances: Floats, first: Mask, second: Mask
) -> list[Spread]:
    """For each of [test, run, run] distances, from leaving out one run at a time."""
    variances = []
    for side in [first] if (first == second).all() else [first, second]:
        kept, runs = ~np.eye(len(side), dtype=bool)[side], int(side.sum())
        values = statistic(distances, first & kept, second & kept)
        variances.append((runs, (runs - 1) * values.var(-1) if runs > 1 else values[:, 0] * np.nan))
    return [
        Spread(0.0, [SeedPart(runs, float(variance[test])) for runs, variance in variances])
        for test in range(len(distances))
    ]
