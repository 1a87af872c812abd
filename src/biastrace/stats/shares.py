"""A part of an effect as a share of it, over clustered frames."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from biastrace.stats.classification import Codes, Floats
from biastrace.stats.simultaneous import clustered_means
from biastrace.stats.spread import LEVEL


class Shares(NamedTuple):
    estimate: Floats
    low: Floats
    high: Floats


def shares_of(parts: Floats, effects: Floats, clusters: Codes) -> Shares:
    """The mean of [frame, ...] `parts` over the mean of [frame] `effects`, with Fieller's interval.

    That holds every r for which the 95% interval of the mean of part − r × effect holds 0. It is
    NaN if the effect's interval holds 0, or if the clusters are too few to give one.
    """
    effects = effects.reshape(-1, *[1] * (parts.ndim - 1))
    part, effect, both = (
        clustered_means(one, clusters) for one in (parts, effects, parts + effects)
    )
    covariance = (both.error**2 - part.error**2 - effect.error**2) / 2
    t_squared = stdtrit(effect.degrees, 1 - LEVEL / 2) ** 2
    # The bounds solve a r² − 2 b r + c = 0.
    a = effect.estimate**2 - t_squared * effect.error**2
    b = part.estimate * effect.estimate - t_squared * covariance
    c = part.estimate**2 - t_squared * part.error**2
    root, a = np.sqrt(np.maximum(b**2 - a * c, 0)), np.where(a > 0, a, np.nan)
    estimate = part.estimate / np.where(effect.estimate == 0, np.nan, effect.estimate)
    return Shares(estimate, (b - root) / a, (b + root) / a)


def p_above(share: float, parts: Floats, effects: Floats, clusters: Codes) -> float:
    """One-sided, that the parts make more than this share. NaN with too few clusters."""
    excess = clustered_means(np.sign(effects.mean()) * (parts - share * effects), clusters)
    return float(stdtr(excess.degrees, -excess.estimate / np.maximum(excess.error, 1e-12)))
