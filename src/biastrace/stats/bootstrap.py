"""The significance test of Attanasio et al. 2022 (appendix B), after Søgaard et al. 2014."""

import numpy as np

from biastrace.core.seeds import random_stream
from biastrace.stats.classification import Codes, Floats, accuracy_measures

SAMPLES = 1000
SAMPLE_SHARE = 0.2
_CELLS_AT_ONCE = 4_000_000
# Means of equal scores can differ in their last bit, which would pass for a sure gain.
_ROUNDING = 1e-12


def draw_samples(rows: int) -> Codes:
    """[sample, row number], with replacement. All runs on these rows share them."""
    size = max(1, round(SAMPLE_SHARE * rows))
    return random_stream("bootstrap").integers(rows, size=(SAMPLES, size), dtype=np.int32)


def sampled_measures(
    samples: Codes, *, true: Codes, predicted: Codes, classes: int, positive: int | None
) -> dict[str, Floats]:
    cells = true.astype(np.int64) * classes + predicted
    at_once = max(1, _CELLS_AT_ONCE // max(classes**2, samples.shape[1]))
    blocks = []
    for block in np.split(samples, range(at_once, len(samples), at_once)):
        flat = (cells[block] + classes**2 * np.arange(len(block))[:, None]).ravel()
        counts = np.bincount(flat, minlength=len(block) * classes**2)
        blocks.append(accuracy_measures(counts.reshape(-1, classes, classes), positive))
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def p_value(difference: float, sampled_differences: Floats) -> float:
    """The share of samples whose difference exceeds twice the observed one; 1 without a gain."""
    defined = sampled_differences[~np.isnan(sampled_differences)]
    if np.isnan(difference) or not len(defined):
        return np.nan
    return 1.0 if difference <= _ROUNDING else float((defined > 2 * difference + _ROUNDING).mean())
