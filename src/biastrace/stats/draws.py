"""Error counts of predictions under shuffled groups and under resampled rows.

All runs on a set of rows share the same draws. Only rows that are wrong, or that differ from an
earlier prediction, are touched, so the cost follows the errors and not the rows.

Counts have the shape [group, kind, class, 1 + draw]. The last group holds the rows without one,
the kinds are misses and false alarms, and the first draw is the rows as they are.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from biastrace.core.seeds import random_stream
from biastrace.stats.classification import Codes, Counts, Floats

MOST_DRAWS = 1000
FEWEST_DRAWS = 100
_BYTES = 10**8
_CELLS_AT_ONCE = 4_000_000
# Each cell is resampled with a few rows more, on which no run errs. A cell of one or two rows
# would otherwise never vary, and any difference in it would look certain.
_UNSEEN_ROWS = 4


class RowDraws:
    """Group code −1 means no group."""

    def __init__(self, *, true: Codes, group: Codes, classes: int) -> None:
        self.true, self.classes = true.astype(np.int64), classes
        self.groups = int(group.max(initial=0)) + 1
        self._group = np.where(group < 0, self.groups, group).astype(np.int64)
        self._cell = self._group * classes + self.true
        cells = (self.groups + 1) * classes
        self.support = np.bincount(self._cell, minlength=cells).reshape(-1, classes)
        affordable = _BYTES // max(len(true), 16 * cells)
        self.draws = int(np.clip(affordable, FEWEST_DRAWS, MOST_DRAWS))

    def observed(self, predicted: Codes) -> Counts:
        counts = self._empty(1)
        for _, changes in self._changes(predicted, None, by_group=True):
            counts += changes.sum(1).reshape(counts.shape)
        return counts

    def permuted(self, predicted: Codes, *, since: Codes | None = None) -> Counts:
        """Groups shuffled within each true class. With `since`, the change from those counts."""
        counts = self._empty(1 + self.draws)
        flat = counts.reshape(self.groups + 1, 2 * self.classes, -1)
        for rows, changes in self._changes(predicted, since, by_group=False):
            groups, grouped = self._permutations[rows], self._group[rows] < self.groups
            flat[-1] += (changes @ ~grouped)[:, None]
            flat[0] += (changes @ grouped)[:, None]
            for group in range(1, self.groups):
                of_group = changes @ (groups == group).astype(np.float32)
                flat[group] += of_group
                flat[0] -= of_group
        return counts

    def resampled(self, predicted: Codes, *, since: Codes | None = None) -> Counts:
        """Rows drawn with replacement within each class and group. `since` as in `permuted`."""
        counts = self._empty(1 + self.draws)
        for rows, changes in self._changes(predicted, since, by_group=True):
            counts += (changes @ self._weights[rows].astype(np.float32)).reshape(counts.shape)
        return counts

    @cached_property
    def resampled_support(self) -> Counts:
        """[1 + draw, class] rows drawn."""
        by_class = (self._weights[self.true == label] for label in range(self.classes))
        return np.stack([weights.sum(0, dtype=np.int64) for weights in by_class], 1)

    def shifts(self, influence: Floats) -> Floats:
        """[..., 1 + draw]: how resampling moves statistics with these [..., row] influences."""
        moved = np.zeros((*influence.shape[:-1], 1 + self.draws))
        for rows in self._blocks(np.arange(len(self.true))):
            weights = self._weights[rows].astype(np.float32) - 1
            moved += influence[..., rows].astype(np.float32) @ weights
        return moved

    def _empty(self, draws: int) -> Floats:
        return np.zeros((self.groups + 1, 2, self.classes, draws))

    def _blocks(self, rows: Codes) -> Iterator[Codes]:
        size = _CELLS_AT_ONCE // self.draws
        return (rows[start : start + size] for start in range(0, len(rows), size))

    def _changes(
        self, predicted: Codes, since: Codes | None, *, by_group: bool
    ) -> Iterator[tuple[Codes, sparse.csr_array]]:
        """Blocks of the rows that differ, each with the matrix that sums them into counts."""
        since, size = self.true if since is None else since, 2 * self.classes
        for rows in self._blocks(np.flatnonzero(predicted != since)):
            true, first = self.true[rows], self._group[rows] * size * by_group
            new, old = predicted[rows].astype(np.int64), since[rows].astype(np.int64)
            added, removed = (new != true).astype(np.float32), (old != true).astype(np.float32)
            counters = np.concatenate([true, self.classes + new, self.classes + old])
            places = np.tile(first, 3) + counters, np.tile(np.arange(len(rows)), 3)
            values = np.concatenate([added - removed, added, -removed])
            shape = size * (self.groups + 1 if by_group else 1), len(rows)
            changes = sparse.csr_array((values, places), shape=shape)
            changes.eliminate_zeros()
            yield rows, changes

    @cached_property
    def _permutations(self) -> Codes:
        """[row, 1 + draw] groups."""
        rng, compact = random_stream("chance"), self._group.astype(np.min_scalar_type(self.groups))
        groups = np.tile(compact[:, None], 1 + self.draws)
        for label in range(self.classes):
            rows = np.flatnonzero((self.true == label) & (self._group < self.groups))
            groups[rows, 1:] = rng.permuted(np.tile(compact[rows], (self.draws, 1)), axis=1).T
        return groups

    @cached_property
    def _weights(self) -> NDArray[np.uint8]:
        """[row, 1 + draw]: how often each row is drawn."""
        rng, weights = random_stream("resample"), np.ones((len(self.true), 1 + self.draws), "u1")
        by_cell = np.split(np.argsort(self._cell, kind="stable"), self.support.cumsum()[:-1])
        for rows in filter(len, by_cell):
            size = len(rows) + _UNSEEN_ROWS
            at_once = max(1, _CELLS_AT_ONCE // size)
            for start in range(0, self.draws, at_once):
                count = min(at_once, self.draws - start)
                picks = rng.integers(size, size=(count, size)) + size * np.arange(count)[:, None]
                times = np.bincount(picks.ravel(), minlength=count * size).reshape(count, size)
                weights[rows, 1 + start : 1 + start + count] = times[:, : len(rows)].T
        return weights
