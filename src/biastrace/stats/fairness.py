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

from biastrace.stats.classification import (
    Codes,
    Counts,
    Floats,
    defined_mean,
    measures_of_totals,
    ratio,
)
from biastrace.stats.draws import RowDraws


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


class GroupedRows(RowDraws):
    """The classes and groups of a set of rows, against which many runs are scored.

    `counts` are those of `RowDraws`, and what is made of them has the draw as its first axis.
    """

    def gaps(self, predicted: Codes) -> Gaps:
        found = self.gaps_of(self.observed(predicted))
        return Gaps(found.tpr_gap[0], found.fpr_gap[0])

    @cached_property
    def trials(self) -> Counts:
        """Those of `trials_of` for the groups that are compared, and 0 for the others."""
        return trials_of(self.support[:-1] * self.compared[:, None])

    @cached_property
    def has_gap(self) -> bool:
        return bool(np.isfinite(self.gaps(self.true).mean_eo))

    def worth(self, errors: Counts, trials: Counts, units: Counts) -> Floats:
        """The independent rows that would give a rate of [..., 1 + draw] counts the same spread.

        A rate of 0 or 1 shows none, so each of its `units`, the clusters, counts as one row.
        """
        if self.clusters is None:
            return np.asarray(trials[..., 0], float)
        rates = ratio(errors, trials)
        by_spread = ratio(
            rates[..., 0] * (1 - rates[..., 0]), np.nan_to_num(rates[..., 1:]).var(-1)
        )
        return np.where(by_spread > 0, np.minimum(by_spread, trials[..., 0]), units)

    @cached_property
    def guessing(self) -> float:
        """The balanced accuracy of guessing: 1 over the classes that have rows."""
        return 1 / int(self.support.any(0).sum())

    def error_rates(self, counts: Counts) -> Floats:
        """[group, kind, class, draw]. Rates of misses have the gaps of true-positive rates."""
        return np.asarray(counts[:-1] / np.where(self.trials > 0, self.trials, np.nan))

    def gaps_of(self, counts: Counts) -> Gaps:
        of_misses, of_false_alarms = range_over_groups(self.error_rates(counts))
        return Gaps(of_misses.T, of_false_alarms.T)

    def chance_level(self, permuted: Counts, resampled: Counts) -> Floats:
        """[1 + draw]: the mean EO of shuffled groups, and what it would be on each resample.

        Shuffling every resample would cost too much. A class's level follows the binomial noise of
        its error rates instead.
        """
        trials = self.trials
        rates = ratio(resampled[:-1][self.compared].sum(0), trials.sum(0)).clip(0, 1)
        noise = np.sqrt((rates * (1 - rates) * np.nansum(ratio(np.ones(1), trials), 0)).sum(0))
        scale = np.nan_to_num(ratio(noise, noise[:, :1]), nan=1)
        return defined_mean(self.gaps_of(permuted).eo[1:].mean(0) * scale.T)

    def totals_of(self, counts: Counts) -> dict[str, Counts]:
        """[draw, class] hits, rows and predictions of each class, as observed or resampled."""
        misses, false_alarms = counts.sum(0).transpose(0, 2, 1)
        support = self.resampled_support if len(misses) > 1 else self.support.sum(0)[None]
        hits = support - misses
        return {"hits": hits, "support": support, "predicted": hits + false_alarms}

    def measures_of(self, counts: Counts, positive: int | None = None) -> dict[str, Floats]:
        return measures_of_totals(**self.totals_of(counts), positive=positive)


def trials_of(rows: Counts) -> Counts:
    """[group, kind, class, 1] from [group, class]: those that could be a miss, or a false alarm."""
    return np.stack([rows, rows.sum(1, keepdims=True) - rows], 1)[..., None]


def range_over_groups(rates: Floats) -> Floats:
    """Along the first axis. Which rates exist must not depend on the last."""
    spread = np.fmax.reduce(rates) - np.fmin.reduce(rates)
    return np.where((~np.isnan(rates[..., :1])).sum(0) >= 2, spread, np.nan)
