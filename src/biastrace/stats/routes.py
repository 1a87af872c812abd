"""Whether seeds share an effect out alike, and what a method changes, seed by seed."""

import numpy as np

from biastrace.core.seeds import random_stream
from biastrace.stats.classification import Floats
from biastrace.stats.simultaneous import Means
from biastrace.stats.spread import SeedPart, Spread

FEWEST_SEEDS = 3
_PERMUTATIONS = 1999
_ROUNDING = 1e-9


def share_agreement(shares: Floats) -> tuple[float, Spread, float]:
    """The mean correlation of two seeds' [seed, block, part] shares, its spread, and a p-value.

    Each block's mean is taken off, and the p-value comes of shuffling within blocks. So with layers
    as blocks, seeds that use the same layers but other heads do not agree. The spread is the
    jackknife's, over seeds.
    """
    centred = shares - shares.mean(2, keepdims=True)
    sizes = np.sqrt(np.square(centred).sum((1, 2), keepdims=True))
    units, seeds = centred / np.maximum(sizes, _ROUNDING), len(shares)
    observed, rng = _between_seeds(units), random_stream("route agreement")
    shuffled = np.array([_between_seeds(rng.permuted(units, axis=2)) for _ in range(_PERMUTATIONS)])
    p_value = (1 + (shuffled >= observed - _ROUNDING).sum()) / (1 + _PERMUTATIONS)
    left_out = [_between_seeds(np.delete(units, seed, 0)) for seed in range(seeds)]
    return observed, Spread(0.0, [SeedPart(seeds, (seeds - 1) * float(np.var(left_out)))]), p_value


def _between_seeds(units: Floats) -> float:
    pairs = len(units) * (len(units) - 1)
    return float((np.square(units.sum(0)).sum() - np.square(units).sum()) / pairs)


def mean_over_seeds(values: Floats) -> Means:
    """Of [seed, ...] values, for two seeds or more."""
    count = len(values)
    return Means(values.mean(0), values.std(0, ddof=1) / count**0.5, count - 1)


def p_of_most(p_values: Floats) -> float:
    """That more than half of the null hypotheses are false.

    With r that many of n, it is n − r + 1 times the r-th smallest p-value.
    """
    needed = len(p_values) // 2 + 1
    return float(min(1, (len(p_values) - needed + 1) * np.sort(p_values)[needed - 1]))
