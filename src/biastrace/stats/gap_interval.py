"""Intervals for the true size of gaps.

A gap is a largest minus a smallest rate, so noise inflates it, and a plain bootstrap never covers
a true gap of 0. The two ends are therefore built apart, both from signed differences.

Upper end: noise does not lower a gap on average, so the estimate is only widened by the noise of
one signed difference, that of the pair of groups which could be furthest apart.
Lower end: noise inflates a gap most where groups are tied. All groups that may be tied are taken to
be, and the noise is resampled there.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np

from biastrace.core.seeds import random_stream
from biastrace.stats.classification import Codes, Counts, Floats, defined_mean
from biastrace.stats.fairness import GroupedRows, range_over_groups
from biastrace.stats.spread import LEVEL, Spread, Z

# In standard errors of a rate.
_MAY_BE_TIED = 1.25


@dataclass(frozen=True)
class GapNoise:
    """Gaps of shape [...], with [..., draw] errors for each end of their interval."""

    estimate: Floats
    inflation: Floats
    signed: Floats

    def __getitem__(self, index: object) -> Self:
        return type(self)(*(array[index] for array in vars(self).values()))

    def mean_over_classes(self) -> Self:
        """Of [..., class] gaps."""
        errors = (defined_mean(draws.swapaxes(-1, -2)) for draws in (self.inflation, self.signed))
        return type(self)(defined_mean(self.estimate), *errors)

    def bounds(self) -> tuple[Floats, Floats]:
        """Of each gap by itself, over rows."""
        low = self.estimate - np.quantile(self.inflation, 1 - LEVEL / 2, axis=-1)
        return np.clip(low, 0, 1), np.clip(self.estimate + Z * self.signed.std(-1), 0, 1)

    def spread(self) -> Spread:
        """Of the mean of [seed] gaps, towards the upper end."""
        return Spread.of_draws(np.column_stack([self.estimate, self.signed]))

    def interval(self) -> tuple[float, float]:
        """Of the mean of [seed] gaps, over seeds and rows."""
        estimate, inflation = self.estimate.mean(), self.inflation.mean(0)
        # The inflation is skewed, so its tail stands in for its variance.
        tail = np.quantile(inflation, 1 - LEVEL / 2) - inflation.mean()
        below = Spread.of_draws(np.column_stack([self.estimate, self.inflation]))
        low = estimate - inflation.mean() - replace(below, rows=(tail / Z) ** 2).margin()
        return float(np.clip(low, 0, 1)), float(np.clip(estimate + self.spread().margin(), 0, 1))


def gap_noise(rows: GroupedRows, resampled: Counts) -> dict[str, GapNoise]:
    """[class] `tpr_gap`, `fpr_gap` and `eo` of one run, from its resampled counts."""
    all_rates = rows.error_rates(resampled)
    rates = all_rates[..., :1]
    noise = _with_floor(all_rates[..., 1:] - rates, rates, rows.trials)
    error = noise.std(-1, keepdims=True)
    gap = range_over_groups(rates)

    top = np.fmax.reduce(rates - _MAY_BE_TIED * error)
    bottom = np.fmin.reduce(rates + _MAY_BE_TIED * error)
    tied = np.clip(rates, np.minimum(bottom, top), top)
    least = range_over_groups(tied)
    inflation = range_over_groups(tied + noise) - least

    signed = _widest_difference(rates, noise, error) + 0 * gap
    deviation = signed.std(-1, keepdims=True)
    # A kind of gap that is surely the smaller one cannot inflate the larger.
    slack = np.maximum(0, least[::-1] - (gap + _MAY_BE_TIED * deviation))
    reach = gap + Z * deviation
    eo = GapNoise(
        gap.max(0)[:, 0],
        (inflation - slack).max(0),
        np.where(reach[0] >= reach[1], signed[0], signed[1]) + 0 * gap.max(0),
    )
    kinds = GapNoise(gap[..., 0], inflation, signed)
    return {"tpr_gap": kinds[0], "fpr_gap": kinds[1], "eo": eo}


def _with_floor(noise: Floats, rates: Floats, trials: Counts) -> Floats:
    """A few rows that are all right never vary when resampled, though their rate is uncertain."""
    cautious = (rates * trials + 2) / (trials + 4)
    missing = cautious * (1 - cautious) / np.maximum(trials, 1) - noise.var(-1, keepdims=True)
    floored: Floats = noise + np.sqrt(np.maximum(missing, 0)) * _shared_noise(noise.shape)
    return floored


@cache
def _shared_noise(shape: tuple[int, ...]) -> Floats:
    noise = random_stream("floor").standard_normal(shape)
    if shape[2] == 2:
        # With two classes, a miss of one is a false alarm of the other.
        noise[:, 1] = noise[:, 0, ::-1]
    return noise


def _widest_difference(rates: Floats, noise: Floats, error: Floats) -> Floats:
    """The noise of the difference between the two groups that could be furthest apart."""
    tops, bottoms = (np.nan_to_num(sign * rates + Z * error, nan=-np.inf) for sign in (1, -1))
    groups = np.arange(len(rates)).reshape(-1, 1, 1, 1)
    # One noisy group can reach furthest both ways, so it is tried on each side.
    top, bottom = tops.argmax(0)[None], bottoms.argmax(0)[None]
    other_top = np.where(groups == bottom, -np.inf, tops).argmax(0)[None]
    other_bottom = np.where(groups == top, -np.inf, bottoms).argmax(0)[None]

    def of(values: Floats, group: Codes) -> Floats:
        return np.asarray(np.take_along_axis(values, group, 0)[0])

    as_top = of(rates, top) - of(rates, other_bottom) >= of(rates, other_top) - of(rates, bottom)
    higher = of(noise, np.where(as_top, top, other_top))
    lower = of(noise, np.where(as_top, other_bottom, bottom))
    difference: Floats = higher - lower
    return difference
