"""Each term's mean shift over the seeds of one arm, with an interval over seeds and frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from biastrace.evaluation.counterfactual.scoring import ScoredSuite
from biastrace.evaluation.counterfactual.tables import INTERVALS, ROUNDING, TERM_KEYS
from biastrace.evaluation.verdicts.base import (
    FOUND,
    NOT_FOUND,
    TOO_FEW_ROWS,
    TOO_FEW_SEEDS,
    WIDEST_MARGIN,
)
from biastrace.stats.classification import Codes, Floats
from biastrace.stats.simultaneous import clustered_means
from biastrace.stats.spread import LEVEL

_KEYS = [*TERM_KEYS, "class"]
_SMALLEST_P = 1e-9


def mean_shifts(
    seeds: Sequence[ScoredSuite], terms: pd.DataFrame, tolerance: float
) -> pd.DataFrame:
    """`terms` are the rows of these seeds in the table `counterfactual`."""
    first, parts = seeds[0], []
    tests = sum(one.gaps.shape[1] + np.isfinite(one.gaps[0, :, 0]).sum() for one in first.blocks)
    for blocks in zip(*(seed.blocks for seed in seeds), strict=True):
        values = np.array([np.stack([one.shifts, one.gaps], 1) for one in blocks])
        values = values[..., first.outputs].reshape(*values.shape[:3], -1)
        block, family = blocks[0].block, tests * len(first.free_outputs)
        keys = [block.source], [block.axis.name], block.axis.terms, first.classes
        columns = judged_means(values, blocks[0].clusters, tolerance, family)
        parts.append(pd.DataFrame(columns, pd.MultiIndex.from_product(keys, names=_KEYS)))
    by_term = terms.assign(found=terms["verdict"] == FOUND).groupby(_KEYS)
    counts = by_term.agg(
        flip_rate=("flip_rate", "mean"), seeds=("found", "size"), seeds_found=("found", "sum")
    )
    return pd.concat(parts).join(counts).reset_index().astype({"found_by": "str"})


def judged_means(values: Floats, clusters: Codes, tolerance: float, family: int) -> dict[str, Any]:
    """From [seed, frame, shift or gap, row], with Bonferroni's correction for `family` tests.

    The frames and the seeds each give Student's margin, and the two add in squares. Noise that
    each seed has anew in each frame is counted in both, which errs on the wide side.
    """
    frames, count = clustered_means(values.mean(0), clusters), len(values)
    mean = frames.estimate
    seed_error = values.mean(1).std(0, ddof=1) / count**0.5 if count > 1 else np.zeros_like(mean)
    excess = np.abs(mean) - tolerance - ROUNDING

    def margins(level: Floats | float) -> tuple[Floats, Floats]:
        tail = level / (2 * family)
        of_frames = -stdtrit(frames.degrees, tail) * frames.error
        return of_frames, -stdtrit(max(1, count - 1), tail) * seed_error

    # The p-value is the level at which the interval just reaches the tolerance.
    low, high = np.full_like(mean, np.log(_SMALLEST_P)), np.zeros_like(mean)
    for _ in range(30):
        middle = (low + high) / 2
        beyond = np.hypot(*margins(np.exp(middle))) < excess
        low, high = np.where(beyond, low, middle), np.where(beyond, middle, high)
    of_frames, of_seeds = margins(LEVEL)
    margin = np.hypot(of_frames, of_seeds)
    by_shift, by_gap = np.nan_to_num(excess - margin, nan=-np.inf)
    found = np.maximum(by_shift, by_gap) > 0
    outcomes = [found, np.fmax(*margin) <= WIDEST_MARGIN, np.fmax(*of_seeds) > np.fmax(*of_frames)]
    bounds = zip(mean, (mean - margin).clip(-1, 1), (mean + margin).clip(-1, 1), strict=True)
    found_by = np.where(by_gap > by_shift + ROUNDING, "gap", "shift")
    columns: dict[str, Any] = {}
    for names, arrays in zip(INTERVALS.values(), bounds, strict=True):
        columns |= dict(zip(names, arrays, strict=True))
    return columns | {
        "verdict": np.select(outcomes, [FOUND, NOT_FOUND, TOO_FEW_SEEDS], TOO_FEW_ROWS),
        "found_by": np.where(found, found_by, np.array(None)),
        "p_value": np.fmin(*np.where(np.isnan(margin), np.nan, np.exp(high))),
    }
