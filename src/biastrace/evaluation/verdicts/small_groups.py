"""Groups with too few rows to judge. They are named, with what their rows show."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import betainc

from biastrace.evaluation.verdicts.evidence import Evidence
from biastrace.stats.classification import ratio

# A small group stands out if, even with this many more errors than the others, its own would
# come about less than once in a thousand.
_MORE_ERRORS, _RARELY = 0.1, 0.001


def small_groups(evidence: Evidence) -> Iterator[dict[str, Any]]:
    on = evidence.on
    sizes = on.rows.support[:-1]
    misses = np.nan_to_num(evidence.rates.mean(0)[:, 0]) * sizes
    for group, units in on.too_small.items():
        rows, wrong = int(sizes[group].sum()), float(misses[group].sum())
        others = ratio(misses.sum(0) - misses[group], sizes.sum(0) - sizes[group])
        expected = np.nan_to_num(others, nan=1) @ sizes[group] / rows + _MORE_ERRORS
        errors = wrong / rows * units
        tail = betainc(errors, units - errors + 1, min(expected, 1)) if errors else 1
        yield {
            "group": on.groups[group],
            "rows": rows,
            "clusters": units,
            "wrong": round(wrong, 2),
            "stands_out": bool(tail * len(on.too_small) < _RARELY),
        }
