"""Does a classifier treat groups differently? A test in which a cell counts as much as it knows.

A group's excess of misses or false alarms in a class is its count less what shuffled groups give:

    z = excess / sqrt(the excess's mean square over the draws + RIDGE)

Five statistics look for five shapes of bias. The first four are of the mean excess over seeds.

    the sum of z²                           small gaps in many cells
    the largest |z|                         one cell
    the largest |z| of a group's misses     one group, in all classes
    |Σ odds × (false alarms − misses)|      stereotypes: odds are a group's log-odds in the class
    each seed's sum of z², averaged         gaps that differ from seed to seed

The most extreme of the five is judged against the most extreme of each draw.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from biastrace.stats.classification import Counts, Floats, ratio
from biastrace.stats.correction import max_t, standardised
from biastrace.stats.fairness import GroupedRows
from biastrace.stats.spread import LEVEL

# Without it, one error in a cell that expects none would outweigh all others.
RIDGE = 0.5


def excess_errors(rows: GroupedRows, permuted: Counts) -> Floats:
    """[group, kind, class, 1 + draw], of one run. It is 0 for a group that is not compared."""
    counts = permuted[:-1]
    if rows.clusters is None:
        return np.asarray(counts - counts.mean(-1, keepdims=True))
    excess = counts - counts[..., 1:].mean(-1, keepdims=True)
    excess[..., 1:] *= _unseen_errors_factor(counts[..., :1], rows.trials)
    return np.asarray(excess)


def _unseen_errors_factor(errors: Counts, trials: Counts) -> Floats:
    """Signs show only the errors that a group has: one that is lucky to have none seems certain.

    So the draws grow by the ratio of the spreads that shuffles and signs give to single rows.
    """
    share = np.nan_to_num(ratio(trials, trials.sum(0)))
    rate = np.nan_to_num(ratio(errors.sum(0), trials.sum(0)))
    squares = errors * (1 - rate) ** 2 + (trials - errors) * rate**2
    by_signs = (1 - share) ** 2 * squares + share**2 * (squares.sum(0) - squares)
    by_shuffles = share * (1 - share) * squares.sum(0)
    return np.sqrt(np.fmax(1, ratio(by_shuffles, by_signs)))


def _z(excess: Floats) -> Floats:
    return np.asarray(excess / np.sqrt((excess**2).mean(-1, keepdims=True) + RIDGE))


def sum_of_squares(excess: Floats) -> Floats:
    return np.asarray((_z(excess) ** 2).sum((0, 1, 2)))


@dataclass(frozen=True, kw_only=True)
class GapTest:
    overall: Floats
    """[statistic, 1 + draw]"""
    by_class: Floats
    """[class, 1 + draw]: the largest |z|."""
    cells: Floats
    """[group, kind, class]: the z of the rows as they are."""
    beyond_chance: float
    """The |z| that no cell reaches in 19 draws of 20."""
    harm: Floats
    """[group]: the evidence that it is missed more often, in single classes and in all."""

    @classmethod
    def of(cls, rows: GroupedRows, excess: Floats, squares: Floats) -> Self:
        """From the means over seeds of `excess_errors` and of its `sum_of_squares`."""
        z, of_misses = _z(excess), _z(excess[:, 0].sum(1))
        sizes = rows.trials[:, 0]
        odds = np.log((sizes + 0.5) / (sizes.sum(0) - sizes + 0.5))
        favoured = (odds - odds.mean(1, keepdims=True)) * (excess[:, 1] - excess[:, 0])
        by_class = abs(z).max((0, 1))
        shapes = sum_of_squares(excess), by_class.max(0), abs(of_misses).max(0)
        more_missed = np.column_stack([z[:, 0, :, 0], of_misses[:, 0]]).clip(0)
        # With a large gap, its own square would be most of the mean square that scales it.
        spread = np.sqrt((excess[..., 1:] ** 2).mean(-1) + RIDGE)
        return cls(
            overall=np.array([*shapes, abs(favoured.sum((0, 1))), squares]),
            by_class=by_class,
            cells=excess[..., 0] / spread,
            beyond_chance=float(np.quantile(by_class.max(0)[1:], 1 - LEVEL)),
            harm=(more_missed**2).sum(1),
        )


def overall_p_values(tests: Sequence[GapTest]) -> Floats:
    """One for each test, corrected for all of them."""
    draws = min(test.overall.shape[1] for test in tests)
    return max_t(np.array([_ranks(test.overall[:, :draws]).max(0) for test in tests]))


def _ranks(statistics: Floats) -> Floats:
    """Within each row. Of two at the top of their rows, the further out ranks higher."""
    rounded = statistics.round(6)
    below = np.array([np.sort(row).searchsorted(row) for row in rounded])
    return np.asarray(below + standardised(rounded) / 100)
