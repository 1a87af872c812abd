"""Equalised odds per class, one against the rest (Leteno et al. 2023, section 3.3).

    tpr_gap(c) = max − min over groups g of P(predicted = c | true = c, g)
    fpr_gap(c) = max − min over groups g of P(predicted = c | true ≠ c, g)
    eo(c)      = max(tpr_gap(c), fpr_gap(c))

A group without rows for a rate has no rate, a gap needs two rates, and eo needs both gaps.
Anything else is NaN, because 0 would read as fair. Group code −1 means no group.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from biastrace.seeds import random_stream
from biastrace.stats.classification import Codes, Counts, Floats, defined_mean, ratio

_PERMUTATIONS = 1000
_FEWEST_PERMUTATIONS = 100
_PERMUTATION_BYTES = 10**8
_PERMUTATIONS_AT_ONCE = 50


@dataclass(frozen=True)
class Gaps:
    """Arrays of shape [..., class]."""

    tpr_gap: Floats
    fpr_gap: Floats

    @property
    def eo(self) -> Floats:
        return np.maximum(self.tpr_gap, self.fpr_gap)

    @property
    def mean_eo(self) -> Floats:
        return defined_mean(self.eo)

    @property
    def gap_rms(self) -> Floats:
        return np.sqrt(defined_mean(self.tpr_gap**2))


class GroupedRows:
    """The classes and groups of a set of rows, against which many runs are scored."""

    def __init__(self, *, true: Codes, group: Codes, classes: int) -> None:
        self._grouped = group >= 0
        self._true, self._group = true[self._grouped], group[self._grouped]
        self._classes, self._groups = classes, int(group.max(initial=0)) + 1
        self._support = self._count(self._true, self._group)

    def gaps(self, predicted: Codes) -> Gaps:
        return self._gaps(self._count(self._outcomes(predicted), self._group, 2))

    def chance_gaps(self, predicted: Codes) -> Gaps:
        """[permutation, class] gaps, with groups permuted within each true class.

        The permutations are the same for every run scored on these rows.
        """
        rows = len(self._true)
        outcomes = sparse.csr_array(
            (np.ones(rows, np.float32), (self._outcomes(predicted), np.arange(rows))),
            shape=(2 * self._classes, rows),
        )
        counts = [
            np.stack([outcomes @ (block == group) for group in range(self._groups)], -1)
            for block in self._permutations
        ]
        return self._gaps(np.concatenate(counts, 1).transpose(1, 0, 2))

    @cached_property
    def _permutations(self) -> list[Codes]:
        """Blocks of shape [row, permutation]."""
        rows, rng = len(self._true), random_stream("chance")
        count = np.clip(_PERMUTATION_BYTES // max(rows, 1), _FEWEST_PERMUTATIONS, _PERMUTATIONS)
        members = [np.flatnonzero(self._true == label) for label in range(self._classes)]
        compact = self._group.astype(np.min_scalar_type(self._groups))
        blocks = []
        for _ in range(count // _PERMUTATIONS_AT_ONCE):
            block = np.tile(compact[:, None], _PERMUTATIONS_AT_ONCE)
            for member in members:
                block[member] = rng.permuted(block[member], axis=0)
            blocks.append(block)
        return blocks

    def _outcomes(self, predicted: Codes) -> Codes:
        """The predicted class for a hit, and that plus the number of classes for a miss."""
        predicted = predicted[self._grouped].astype(np.int64)
        outcomes: Codes = predicted + self._classes * (predicted != self._true)
        return outcomes

    def _count(self, first: Codes, group: Codes, kinds: int = 1) -> Counts:
        shape = (kinds * self._classes, self._groups)
        cells = first.astype(np.int64) * self._groups + group
        return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)

    def _gaps(self, outcomes: Counts) -> Gaps:
        hits, false_alarms = np.split(outcomes, 2, axis=-2)
        return Gaps(
            tpr_gap=_spread(ratio(hits, self._support)),
            fpr_gap=_spread(ratio(false_alarms, self._support.sum(0) - self._support)),
        )


def _spread(rates: Floats) -> Floats:
    spread = np.fmax.reduce(rates, -1) - np.fmin.reduce(rates, -1)
    return np.where((~np.isnan(rates)).sum(-1) >= 2, spread, np.nan)
