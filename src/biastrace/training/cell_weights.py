"""Group DRO's adversary, which moves weight to the cells with the highest loss."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from biastrace.stats.classification import Codes, Floats


@dataclass(frozen=True, kw_only=True)
class CellWeights:
    """Its state is the logarithm of each cell's weight, which the loop keeps and saves.

    Sagawa et al. draw the cells equally often. Here the batches are those of every other method,
    and a row stands for its cell by 1 / the cell's share of the rows.
    """

    cells: Codes
    """Of each training row, counted from 0."""
    step_size: float
    adjustment: float
    """Over the root of a cell's size, it is added to that cell's loss."""

    @cached_property
    def _sizes(self) -> Codes:
        return np.bincount(self.cells)

    def start(self) -> Floats:
        return np.zeros(len(self._sizes))

    def of_rows(self, state: Floats) -> Floats:
        """Their mean is 1."""
        return np.asarray((softmax(state) * len(self.cells) / self._sizes)[self.cells])

    def after(self, state: Floats, rows: NDArray[np.int64], losses: Floats) -> Floats:
        """A step of exponentiated gradient ascent, from the cross-entropies of a batch."""
        sums = np.bincount(self.cells[rows], losses, minlength=len(state))
        # Unlike a mean over the batch's rows of a cell, this does not favour the common cells.
        means = sums / (len(rows) * self._sizes / len(self.cells))
        return np.asarray(state + self.step_size * (means + self.adjustment / np.sqrt(self._sizes)))
