"""The difference between groups' mean scores, where there are no true labels.

Two groups that mostly share their clusters are compared within them, by a paired t-test on the
clusters' means. Others are compared by Welch's test on clusters. P-values and intervals hold for
all pairs of groups at once (Bonferroni).
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import stdtr, stdtrit

from biastrace.stats.classification import Codes, Floats
from biastrace.stats.spread import LEVEL, Z

_FEWEST_PAIRS = 5


@dataclass(frozen=True, kw_only=True)
class ScoreGap:
    """Of the two groups that are shown to differ most, or else that come nearest to it."""

    higher: int
    lower: int
    estimate: float
    interval: tuple[float, float]
    p_value: float
    at_most: float
    """No two groups differ by more."""
    pairs: int
    shared_clusters: int
    """Those within which they are compared, if they are."""
    means: Floats
    """[group], over rows."""
    margins: Floats
    """[group]: half of the 95% interval of its mean."""


def score_gap(scores: Floats, group: Codes, cluster: Codes, *, shares: bool) -> ScoreGap:
    """Groups count from 0. There are two or more, each with at least two clusters.

    With `shares`, scores are 0 or 1. Where all agree, three exceptions were still possible.
    """
    # Sums of squares lose their digits far from 0.
    centre = scores.mean()
    sizes = sparse.csc_array((np.ones(len(scores)), (cluster, group)))
    sums = sparse.csc_array((scores - centre, (cluster, group)))
    present = sizes.sign()
    shared, clusters = (present.T @ present).toarray(), present.sum(0)
    means, variances, *between = _between(sizes, sums, clusters)
    within = _within(sums * sizes.power(-1), present, shared)
    paired = shared >= np.maximum(_FEWEST_PAIRS, np.minimum.outer(clusters, clusters) / 2)
    first, second = np.triu_indices(len(means), 1)
    difference, variance, freedom = np.where(paired, within, between)[:, first, second]
    least = shares * 3 / Z / clusters
    error = np.maximum(np.sqrt(variance.clip(0)), np.maximum(least[first], least[second]))
    error += 1e-9 * scores.std() + 1e-12
    p_values = 2 * stdtr(freedom, -abs(difference) / error)
    margin = error * stdtrit(freedom, 1 - LEVEL / 2 / len(first))
    best = int(np.lexsort((-abs(difference), p_values.clip(LEVEL / len(first))))[0])
    pair, size = (int(first[best]), int(second[best])), float(abs(difference[best]))
    higher, lower = pair if difference[best] >= 0 else pair[::-1]
    return ScoreGap(
        higher=higher,
        lower=lower,
        estimate=size,
        interval=(size - margin[best], size + margin[best]),
        p_value=min(1.0, p_values[best] * len(first)),
        at_most=float((abs(difference) + margin).max()),
        pairs=len(first),
        shared_clusters=int(shared[pair] * paired[pair]),
        means=means + centre,
        margins=np.maximum(np.sqrt(variances), least) * stdtrit(clusters - 1, 1 - LEVEL / 2),
    )


def _within(means: sparse.csc_array, present: sparse.csc_array, shared: Floats) -> list[Floats]:
    """[group, group] differences, their variances and degrees of freedom."""
    totals, squares = ((part.T @ present).toarray() for part in (means, means.power(2)))
    count = np.maximum(shared, 2)
    difference = (totals - totals.T) / count
    scatter = squares + squares.T - 2 * (means.T @ means).toarray() - count * difference**2
    return [difference, scatter / (count - 1) / count, count - 1]


def _between(sizes: sparse.csc_array, sums: sparse.csc_array, clusters: Floats) -> list[Floats]:
    """[group] means and their variances, then as `_within`."""
    rows = sizes.sum(0)
    means = sums.sum(0) / rows
    pulls = sparse.csc_array((sums - sizes * means) * (np.sqrt(clusters / (clusters - 1)) / rows))
    covariance = (pulls.T @ pulls).toarray()
    variances, effective = np.diag(covariance), rows**2 / sizes.power(2).sum(0)
    # A small group whose scores happen to agree is given the spread of all groups.
    cautious = np.maximum(variances, np.average(variances * effective, weights=rows) / effective)
    total = np.add.outer(cautious, cautious)
    parts = cautious**2 / np.maximum(effective - 1, 1)
    freedom = np.maximum(total**2 / np.maximum(np.add.outer(parts, parts), 1e-300), 1)
    return [means, variances, np.subtract.outer(means, means), total - 2 * covariance, freedom]
