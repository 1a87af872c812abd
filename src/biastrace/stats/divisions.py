"""The ways to set some groups against others, over which `recall_gap` is the largest."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from biastrace.stats.classification import Counts, Floats
from biastrace.stats.fairness import GroupedRows

FULL_WEIGHT = 25
"""Classes count alike from 50 rows a side. Thinner ones would drown the others in noise."""
FEWEST_IN_A_CELL = 2
"""One row or cluster shows nothing of its own spread."""
Side = NDArray[np.bool_]


class Division(NamedTuple):
    sides: Floats
    """[2, group]: 1 for the groups of each side."""
    rows: Floats
    """[2, class], and 1 where a class is left out."""
    weights: Floats

    def rates(self, errors: Counts) -> Floats:
        """[2, class, ...] from [group, class, ...]."""
        return np.asarray((np.tensordot(self.sides, errors, 1).T / self.rows.T).T)

    def differences(self, errors: Counts) -> Floats:
        """[class, ...]: d times the root of its weight."""
        first, second = self.rates(errors)
        return np.asarray(((first - second).T * np.sqrt(self.weights)).T)


def divisions(rows: GroupedRows, misses: Counts) -> Iterator[Division]:
    """Those with a class that has two independent rows on each side. `misses` is [group, class]."""
    for side in _sides(rows.trials[:, 0, :, 0], misses):
        yield from _division(rows, side, ~side)


def _division(rows: GroupedRows, first: Side, second: Side) -> Iterator[Division]:
    sizes, units = rows.trials[:, 0, :, 0], rows.independent_rows[:-1] * rows.compared[:, None]
    sides = np.array([first, second], float)
    n, shared = sides @ sizes, (sides @ units >= FEWEST_IN_A_CELL).all(0)
    weights = _weights(n[0], n[1]) * shared
    if shared.any():
        yield Division(sides * sizes.any(1), np.where(shared, n, 1), weights / weights.sum())


def _weights(first: Counts, second: Counts) -> Floats:
    return np.asarray(np.minimum(first * second / np.maximum(first + second, 1), FULL_WEIGHT))


def clearest_pair(rows: GroupedRows, misses: Counts) -> Iterator[Division]:
    """By a rough lower bound, three standard errors down."""
    sizes, groups = rows.trials[:, 0, :, 0], np.arange(rows.groups)
    rates, present = misses / np.maximum(sizes, 1), np.flatnonzero(sizes.any(1))
    smooth = (misses + 1) / (sizes + 2)
    variances = smooth * (1 - smooth) / np.maximum(rows.independent_rows[:-1], 1)

    def best_rival(group: int) -> tuple[float, int, int]:
        weights = _weights(sizes[group], sizes)
        weights /= np.maximum(weights.sum(1, keepdims=True), 1e-12)
        noise = weights * (variances[group] + variances)
        squares = (weights * (rates[group] - rates) ** 2 - noise).sum(1)
        bounds = np.sqrt(squares.clip(0)) - 3 * np.sqrt((weights * noise).sum(1))
        bounds[(groups == group) | ~weights.any(1)] = -np.inf
        return float(bounds.max()), group, int(bounds.argmax())

    if len(present) > 2:
        bound, first, second = max(map(best_rival, present.tolist()))
        if np.isfinite(bound):
            yield from _division(rows, groups == first, groups == second)


def _sides(sizes: Counts, misses: Counts) -> Iterator[Side]:
    present, groups = np.flatnonzero(sizes.any(1)), np.arange(len(sizes))
    yield from (groups == group for group in present[: 1 if len(present) == 2 else None])
    if len(present) > 3:
        # Thin cells are drawn towards their class's rate, so that they do not set the order.
        beyond = misses - sizes * misses.sum(0) / np.maximum(sizes.sum(0), 1)
        beyond = (beyond / (sizes + FULL_WEIGHT))[present]
        main = np.linalg.svd(beyond, full_matrices=False)[0][:, 0]
        order = present[np.argsort(main, kind="stable")]
        yield from (np.isin(groups, order[:size]) for size in range(2, len(order) - 1))
