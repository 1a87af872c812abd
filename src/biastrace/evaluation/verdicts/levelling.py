"""Did a gap close because those who were served badly gained, or because the others lost?

The sides are those of the baseline's largest gap. In each class, the side that the baseline misses
more often is the worse-served one, and classes count by their part in that gap.
"""

from typing import Any

import numpy as np

from biastrace.evaluation.verdicts.evidence import Evidence
from biastrace.stats.divisions import divisions
from biastrace.stats.spread import LEVEL, Spread

LEAST_SHARE_GAINED = 0.25


def who_paid(new: Evidence, old: Evidence, *, paired: bool) -> tuple[bool, dict[str, Any]]:
    """Whether it levelled down, and the facts.

    It did if the better-served lose, and the worse-served gain less than `LEAST_SHARE_GAINED` of
    gain and loss together. Both are one-sided tests, and the larger p-value counts.
    """
    rows = old.on.rows
    misses = np.nan_to_num(old.rates.mean(0)[:, 0]) * rows.trials[:, 0, :, 0]
    widest = max(divisions(rows, misses), key=lambda one: np.linalg.norm(one.differences(misses)))
    gaps = widest.differences(misses) * np.sqrt(widest.weights)
    parts = abs(gaps) / max(abs(gaps).sum(), 1e-12)
    # [side, group, class]: what a row adds to the mean rate of its side.
    of_row = widest.sides[..., None] * (parts / widest.rows)[:, None]
    of_row = np.pad(np.where(gaps > 0, of_row, of_row[::-1]), ((0, 0), (0, 1), (0, 0)))
    influence = of_row[:, None, rows.group, rows.true]
    after, before = (
        (errors := influence * one.wrong).sum(-1, keepdims=True) + rows.shifts(errors)
        for one in (new, old)
    )
    terms = [after - before] if paired else [after, -before]

    def rise(of_worse: float, of_better: float) -> tuple[float, float]:
        draws = [of_worse * term[0] + of_better * term[1] for term in terms]
        mean = float(sum(term[:, 0].mean() for term in draws))
        return mean, Spread.of_draws(*draws).p_value_of_rise(mean)

    loss, p_value = rise(0, 1)
    p_value = max(p_value, rise(1 - LEAST_SHARE_GAINED, LEAST_SHARE_GAINED)[1])
    facts = {"worse_served_gain": rise(-1, 0)[0], "better_served_loss": loss}
    return p_value <= LEVEL, facts | {"levelling_p_value": p_value}
