"""Which method to ship: chosen on validation rows, and then judged on test rows."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from biastrace.evaluation.arms import AS_THE_DATA_IS, Arm
from biastrace.evaluation.verdicts.base import NOT_FOUND, Verdict
from biastrace.evaluation.verdicts.effects import difference_between
from biastrace.evaluation.verdicts.evidence import Evidence
from biastrace.evaluation.verdicts.flags import has_learned

# With less than this share of the closing, the worse-served group has gained next to nothing.
_LEAST_SHARE_GAINED = 0.1
_ROUNDING = 1e-12


@dataclass(frozen=True, kw_only=True)
class Contest:
    """A baseline and its alternatives, on one measure of bias."""

    baseline: Arm
    validation_gaps: Mapping[Arm, float]
    """Of every arm in the contest."""
    metric: str
    max_f1_loss: float
    validation: Mapping[Arm, Evidence]
    test: Mapping[Arm, Evidence]
    measured: Mapping[Arm, Evidence]
    """On the set that the gap is reported for."""

    def validation_f1(self, arm: Arm) -> float:
        return self.validation[arm].mean("f1_weighted")

    def learned(self, arm: Arm) -> bool:
        return has_learned(self.validation[arm]) and has_learned(self.test[arm])

    def eligible(self, arm: Arm) -> bool:
        least = self.validation_f1(self.baseline) - self.max_f1_loss - _ROUNDING
        return has_learned(self.validation[arm]) and self.validation_f1(arm) >= least

    @cached_property
    def chosen(self) -> Arm | None:
        """Below chance is no better than chance. Ties go to the higher F1, then the baseline."""

        def rank(arm: Arm) -> tuple[float, float, bool]:
            gap, f1 = max(0.0, self.validation_gaps[arm]), self.validation_f1(arm)
            return round(gap, 12), -round(f1, 12), arm != self.baseline

        with_gap = [arm for arm, gap in self.validation_gaps.items() if not np.isnan(gap)]
        return min(filter(self.eligible, with_gap), key=rank, default=None)


def baselines(arms: Sequence[Arm]) -> dict[Arm, list[Arm]]:
    """Each model's first method, with that model's other arms and those of models without it."""
    first: dict[str, Arm] = {}
    for arm in sorted(arms, key=lambda arm: AS_THE_DATA_IS.index(arm.variant)):
        if arm.method == arms[0].method:
            first.setdefault(arm.model, arm)
    return {
        baseline: [arm for arm in arms if arm.model == model or arm.model not in first]
        for model, baseline in first.items()
    }


def recommend(contest: Contest, verdicts: Sequence[Verdict]) -> dict[str, Any]:
    """The facts of one row of the `recommendation` table. It claims no more than `verdicts` do."""
    baseline, chosen, gaps = contest.baseline, contest.chosen, contest.validation_gaps
    row: dict[str, Any] = {"verdict": NOT_FOUND, "levelled_down": False, "reason": _reason(contest)}
    row |= {"max_f1_loss": contest.max_f1_loss, "baseline_validation_gap": gaps[baseline]}
    if chosen:
        row |= {f"chosen_{key}": value for key, value in chosen._asdict().items()}
        row["chosen_validation_gap"] = gaps[chosen]
    for role, arm in {"baseline": baseline, "chosen": chosen}.items():
        if arm and not contest.learned(arm):
            return row | {"not_learned": role}
    tests = {arm: _gap_test(contest, arm, verdicts) for arm in gaps if arm != baseline}
    lowered = [arm for arm, test in tests.items() if test.significant and test.estimate < 0]
    row["better_on_test"] = json.dumps([arm for arm in lowered if has_learned(contest.test[arm])])
    if chosen and chosen != baseline:
        gap, f1 = tests[chosen], difference_between(chosen, baseline, contest.test, "f1_weighted")
        row["verdict"] = NOT_FOUND if gap.significant and chosen not in lowered else gap.verdict
        row |= {"gap_change": gap.estimate, "gap_low": gap.low, "gap_high": gap.high}
        row |= {"f1_change": f1.estimate, "f1_low": f1.low, "f1_high": f1.high}
        row["p_value"] = gap.p_value
        if contest.metric == "eo_excess" and gap.estimate < 0:
            gain, loss = _who_paid(contest.test[baseline], contest.test[chosen])
            row |= {"worse_served_gain": gain, "better_served_loss": loss}
            row["levelled_down"] = loss > 0 and gain < _LEAST_SHARE_GAINED * (gain + loss)
    return row


def _reason(contest: Contest) -> str:
    baseline, chosen, gaps = contest.baseline, contest.chosen, contest.validation_gaps
    if chosen is None:
        return "no_gap" if all(map(np.isnan, gaps.values())) else "none_learned"
    if chosen == baseline:
        return "baseline_best"
    if not has_learned(contest.validation[baseline]):
        return "best_learned"
    return "higher_f1" if gaps[baseline] <= max(0, gaps[chosen]) else "smaller_gap"


def _gap_test(contest: Contest, arm: Arm, verdicts: Sequence[Verdict]) -> Verdict:
    """The corrected one, if the verdicts have it."""
    test = (arm, contest.baseline), contest.measured[arm].on.name, contest.metric
    found = next((row for row in verdicts if (row.arms, row.set, row.metric) == test), None)
    return found or difference_between(arm, contest.baseline, contest.measured, contest.metric)


def _who_paid(old: Evidence, new: Evidence) -> tuple[float, float]:
    """The fall in errors of each class's worse-served group, and the rise for its better-served.

    Means over classes, each for the kind of error that made the baseline's EO.
    """
    rise, changes = new.rates.mean(0) - old.rates.mean(0), []
    for index, label in enumerate(old.on.labels):
        if label in old.gaps:
            kind, worst, best = old.larger_gap(index)
            changes.append((-rise[worst, kind, index], rise[best, kind, index]))
    gain, loss = np.mean(changes, 0)
    return float(gain), float(loss)
