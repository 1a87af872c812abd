"""Predicting the group of held-out rows, and scoring those predictions."""

import numpy as np

from biastrace.stats.classification import Codes, Floats
from biastrace.stats.distances import AnyFloats

DRAWS = 1000
_MOST_STEPS = 2000
# Standardising a feature that varies less than this would blow up rounding noise.
_SMALLEST_DEVIATION = 1e-5


def predict_by_state(*, fitted_on: AnyFloats, groups: Codes, scored: AnyFloats) -> Codes:
    """A logistic regression on standardised features, in which every group weighs the same."""
    from sklearn.linear_model import LogisticRegression

    mean, deviation = fitted_on.mean(0, dtype=np.float64), fitted_on.std(0, dtype=np.float64)
    varies = deviation > _SMALLEST_DEVIATION
    if not varies.any():
        return np.zeros(len(scored), np.int64)
    known, new = ((x[:, varies] - mean[varies]) / deviation[varies] for x in (fitted_on, scored))
    probe = LogisticRegression(class_weight="balanced", max_iter=_MOST_STEPS).fit(known, groups)
    predicted: Codes = probe.predict(new)
    return predicted


def predict_by_class(*, fitted_on: Codes, groups: Codes, scored: Codes) -> Codes:
    """The group in which the class is most common, which is best for balanced accuracy."""
    counts = np.zeros((max(fitted_on.max(), scored.max()) + 1, groups.max() + 1))
    np.add.at(counts, (fitted_on, groups), 1)
    best: Codes = (counts / counts.sum(0)).argmax(1)
    return best[scored]


def balanced_accuracy_draws(correct: Floats, groups: Codes, rng: np.random.Generator) -> Floats:
    """[predictor, row] hits to [predictor, 1 + draw]: the observed value, then resamples."""
    count = groups.max() + 1
    return _weighted_recall(correct, groups, np.full(count, 1 / count), rng)


def within_class_draws(
    correct: Floats, *, groups: Codes, classes: Codes, rng: np.random.Generator
) -> Floats:
    """The mean over classes of the balanced accuracy within each, like `balanced_accuracy_draws`.

    Any guess from the class alone scores exactly 1 / groups. A class weighs as the harmonic mean
    of its groups' sizes, so one that lacks a group is left out. NaN if all classes do.
    """
    sizes = np.zeros((classes.max() + 1, groups.max() + 1))
    np.add.at(sizes, (classes, groups), 1)
    with np.errstate(divide="ignore"):
        weights = (1 / (1 / sizes).sum(1)).repeat(sizes.shape[1])
    if not weights.any():
        return np.full((len(correct), 1 + DRAWS), np.nan)
    cells = classes * sizes.shape[1] + groups
    return _weighted_recall(correct, cells, weights / weights.sum(), rng)


def _weighted_recall(
    correct: Floats, cells: Codes, weights: Floats, rng: np.random.Generator
) -> Floats:
    """A Bayesian bootstrap within each cell, with the same draws for every predictor.

    Each cell gets one more hit and miss, or a few rows that are all right would look certain.
    """
    total = np.zeros((len(correct), 1 + DRAWS))
    for cell in np.flatnonzero(weights):
        hits = correct[:, cells == cell]
        rows = hits.shape[1]
        shares = rng.dirichlet(np.ones(rows + 2), DRAWS).T
        draws = hits @ shares[:rows] + shares[rows]
        # These draws vary as a mean of three more rows would.
        deviations = (draws - draws.mean(1, keepdims=True)) * np.sqrt((rows + 3) / rows)
        total += weights[cell] * hits.mean(1, keepdims=True)
        total[:, 1:] += weights[cell] * deviations
    return total
