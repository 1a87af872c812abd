"""Rows that are not independent, and draws that move each cluster of them as a whole.

A draw gives every cluster a random sign (the wild bootstrap). A cell is a group in a true class.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import stdtrit

from biastrace.core.seeds import random_stream
from biastrace.stats.classification import Codes, Floats
from biastrace.stats.spread import LEVEL, Z

UNSEEN_ROWS = 4
"""Each cell is resampled with a few rows more, on which no run errs. A cell of one or two rows
would otherwise never vary, and any difference in it would look certain."""
_CLUSTERS_AT_ONCE = 20_000


def joined(first: Codes, second: Codes) -> Codes:
    """Clusters of the rows that are linked through either code."""
    offset = int(first.max()) + 1
    size = offset + int(second.max()) + 1
    links = sparse.coo_array((np.ones(len(first), bool), (first, second + offset)), (size, size))
    return np.asarray(connected_components(links, directed=False)[1][first])


def effective_count(sizes: Floats) -> float:
    """As many equal clusters would say as much (Kish)."""
    return float(sizes.sum() ** 2 / max(1.0, sizes @ sizes))


def widening(clusters: float) -> float:
    """Student's quantile over the normal one, since few clusters show their own spread poorly."""
    return float(stdtrit(max(clusters, 3) - 1, 1 - LEVEL / 2) / Z)


class Clusters:
    def __init__(self, codes: Codes, cell: Codes, shape: tuple[int, int], draws: int) -> None:
        """`cell` is each row's place in [group, class], flattened."""
        self.codes = np.unique(codes, return_inverse=True)[1]
        self.count, self._cell, self._draws = int(self.codes.max()) + 1, cell, draws
        self._groups, self._classes = shape
        self.sizes = self.tally(np.ones(len(cell)))
        self.by_cell = np.diff(self.sizes.indptr).reshape(shape)
        """[group, class]: the clusters that have a row there."""
        self._rows = self.sizes.sum(0).reshape(shape)

    def tally(self, values: Floats) -> sparse.csc_array:
        """[cluster, cell] sums of a value for each row."""
        shape = self.count, self._groups * self._classes
        return sparse.csc_array((values, (self.codes, self._cell)), shape=shape)

    def weights(self, rows: Codes) -> NDArray[np.float32]:
        """[row, 1 + draw], in place of how often a row is drawn. Cells keep about their size."""
        cell = self._cell[rows]
        moved = self._signs[self.codes[rows]] - self._mean_sign[cell]
        moved *= self._scale[cell // self._classes, None]
        moved[:, 0] = 0
        return np.asarray(1 + moved)

    def membership(self, rows: Codes, group: int, compared: NDArray[np.bool_]) -> Floats:
        """[row, 1 + draw], in place of whether a shuffle puts a row in `group`.

        What a cluster has of the group beyond its share in the class changes sides with the sign.
        """
        share = self._rows[group] / np.maximum(self._rows[compared].sum(0), 1)
        sums = self._sign_sums.reshape(self._groups, self._classes, -1)
        centre = sums[group] - share[:, None] * sums[compared].sum(0)
        centre /= np.maximum(self._rows[compared].sum(0), 1)[:, None]
        of_row, true = np.divmod(self._cell[rows], self._classes)
        beyond = ((of_row == group) - share[true])[:, None]
        members = (share[:, None] - centre)[true] + beyond * self._signs[self.codes[rows]]
        members[:, 0] = of_row == group
        return np.asarray(members * compared[of_row, None])

    @cached_property
    def _signs(self) -> NDArray[np.int8]:
        signs = random_stream("signs").integers(2, size=(self.count, 1 + self._draws), dtype="i1")
        signs *= 2
        signs -= 1
        signs[:, 0] = 1
        return signs

    @cached_property
    def _sign_sums(self) -> Floats:
        """[cell, 1 + draw], over its rows."""
        sizes, starts = self.sizes.tocsr(), range(0, self.count, _CLUSTERS_AT_ONCE)
        blocks = (slice(start, start + _CLUSTERS_AT_ONCE) for start in starts)
        return np.asarray(sum(sizes[block].T @ self._signs[block] for block in blocks))

    @cached_property
    def _mean_sign(self) -> NDArray[np.float32]:
        typical = (self._rows / np.maximum(self.by_cell, 1)).reshape(-1, 1)
        unseen = random_stream("unseen").normal(0, UNSEEN_ROWS**0.5, self._sign_sums.shape)
        rows = self._rows.reshape(-1, 1) + UNSEEN_ROWS * typical
        return np.asarray((self._sign_sums + typical * unseen) / np.maximum(rows, 1), np.float32)

    @cached_property
    def _scale(self) -> NDArray[np.float32]:
        """By group."""
        by_group = self.sizes @ sparse.kron(
            sparse.eye_array(self._groups), np.ones((self._classes, 1))
        )
        counts = by_group.sum(0) ** 2 / np.maximum(by_group.power(2).sum(0), 1)
        counts = np.maximum(counts, 3)
        return np.array([widening(n) * (n / (n - 1)) ** 0.5 for n in counts], np.float32)
