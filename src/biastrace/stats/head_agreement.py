"""Whether seeds rank their heads alike.

Seeds share their rows, and with them their luck. So one seed's ranks on the validation rows are
compared only with other seeds' ranks on the test rows. Ranks are weighted towards the top (Savage
scores), since a model has many heads and the question is about the first few.
"""

import numpy as np
from scipy.stats import rankdata

from biastrace.core.seeds import random_stream
from biastrace.stats.classification import Floats
from biastrace.stats.spread import SeedPart, Spread

_PERMUTATIONS = 1000
_REDRAWS = 200


def head_agreement(validation: Floats, test: Floats) -> tuple[float, Spread, float]:
    """The correlation between seeds, its spread and its p-value.

    From [seed, head] effects in units of their standard error, for three seeds or more.
    """
    rng, (seeds, heads) = random_stream("agreement"), test.shape
    effects = np.stack([validation, test])
    scores = _top_weighted(effects)
    observed = float(_between_seeds(scores))

    orders = (rng.random((seeds, heads)).argsort()[None] for _ in range(_PERMUTATIONS))
    shuffled = [_between_seeds(np.take_along_axis(scores, order, -1)) for order in orders]
    by_permutation = (1 + (np.array(shuffled) >= observed - 1e-12).sum()) / (1 + _PERMUTATIONS)

    # At worst, other rows would move a head's effect alike in every seed.
    noises = rng.standard_normal((_REDRAWS, 2, 1, heads))
    redrawn = [_between_seeds(_top_weighted(effects + noise)) for noise in noises]
    left_out = [_between_seeds(np.delete(scores, seed, 1)) for seed in range(seeds)]
    of_seeds = SeedPart(seeds, (seeds - 1) * float(np.var(left_out)))
    spread = Spread(float(np.var(redrawn)), [of_seeds])
    by_interval = spread.p_value(observed) / 2 if observed > 0 else 1.0
    return observed, spread, max(float(by_permutation), by_interval)


def _top_weighted(effects: Floats) -> Floats:
    """Centred, and of length 1 over heads."""
    heads = effects.shape[-1]
    savage = np.cumsum(1 / np.arange(heads, 0, -1))
    scores = np.interp(rankdata(effects, axis=-1), np.arange(1, heads + 1), savage)
    scores -= scores.mean(-1, keepdims=True)
    unit: Floats = scores / np.maximum(np.linalg.norm(scores, axis=-1, keepdims=True), 1e-9)
    return unit


def _between_seeds(scores: Floats) -> float:
    (validation, test), seeds = scores, scores.shape[1]
    total = validation.sum(0) @ test.sum(0) - (validation * test).sum()
    return float(total / (seeds * (seeds - 1)))
