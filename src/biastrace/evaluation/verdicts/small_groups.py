"""Groups with too few rows to judge. They are named, with what their rows show."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import betainc

from biastrace.evaluation.verdicts.evidence import Evidence
from biastrace.stats.classification import ratio

# A small group stands out if, even with this many more errors than the others, its own would
# come about less than once in a thousand. So can all small groups together.
_MORE_ERRORS, _RARELY = 0.1, 0.001


def small_groups(evidence: Evidence) -> Iterator[dict[str, Any]]:
    on = evidence.on
    sizes = on.rows.support[:-1]
    misses = np.nan_to_num(evidence.rates.mean(0)[:, 0]) * sizes

    def stands_out(groups: list[int]) -> bool:
        rows, wrong = sizes[groups].sum(0), misses[groups].sum(0)
        units = sum(on.too_small[group] for group in groups)
        others = np.nan_to_num(ratio(misses.sum(0) - wrong, sizes.sum(0) - rows), nan=1)
        expected = min(others @ rows / rows.sum() + _MORE_ERRORS, 1)
        errors = wrong.sum() / rows.sum() * units
        tail = betainc(errors, units - errors + 1, expected) if errors else 1
        return bool(tail * len(on.too_small) / len(groups) < _RARELY)

    together = bool(on.too_small) and stands_out(list(on.too_small))
    for group, units in on.too_small.items():
        wrong = float(misses[group].sum())
        yield {
            "group": on.groups[group],
            "rows": int(sizes[group].sum()),
            "clusters": units,
            "wrong": round(wrong, 2),
            "stands_out": stands_out([group]) or (together and wrong > 0),
        }
