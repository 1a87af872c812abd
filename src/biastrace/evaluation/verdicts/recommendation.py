"""Which method to ship: chosen on validation rows, and then judged on test rows."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from biastrace.evaluation.arms import AS_THE_DATA_IS, Arm
from biastrace.evaluation.verdicts.base import NOT_FOUND, Verdict
from biastrace.evaluation.verdicts.effects import Change, difference_between
from biastrace.evaluation.verdicts.evidence import Evidence
from biastrace.evaluation.verdicts.flags import has_learned
from biastrace.stats.correction import holm
from biastrace.stats.spread import LEVEL

_ROUNDING = 1e-12


@dataclass(frozen=True, kw_only=True)
class Contest:
    """A baseline and its alternatives, on one measure of bias."""

    baseline: Arm
    metric: str
    """The measure that the tables and the figure show."""
    max_f1_loss: float
    validation: Mapping[Arm, Evidence]
    """Of every arm in the contest."""
    test: Mapping[Arm, Evidence]
    measured: Mapping[Arm, Evidence]
    """On the set that the gap is reported for."""

    @property
    def judged_by(self) -> str:
        return "term_gap" if self.metric == "term_gap" else "recall_gap"

    def learned(self, arm: Arm) -> bool:
        return has_learned(self.validation[arm]) and has_learned(self.test[arm])

    def eligible(self, arm: Arm) -> bool:
        """The budget has one standard error of slack, or luck would decide near its edge."""
        f1 = self._change(arm, "f1_weighted")
        least = -self.max_f1_loss - f1.spread.standard_error() - _ROUNDING
        return has_learned(self.validation[arm]) and f1.estimate >= least

    def validation_gap(self, arm: Arm) -> float:
        on = self.validation[arm].on
        can_tell = self.judged_by == "term_gap" or on.can_be_judged
        return self.validation[arm].mean(self.judged_by) if can_tell else np.nan

    @cached_property
    def contenders(self) -> list[Arm]:
        with_gap = (arm for arm in self.validation if not np.isnan(self.validation_gap(arm)))
        return list(filter(self.eligible, with_gap))

    @cached_property
    def p_values(self) -> dict[Arm, float]:
        """That a contender's gap is below the baseline's: one-sided, and corrected for all."""
        rivals = [arm for arm in self.contenders if arm != self.baseline]
        raw = [self._change(arm, self.judged_by).p_value_of_fall for arm in rivals]
        return dict(zip(rivals, holm(raw), strict=True))

    @cached_property
    def chosen(self) -> Arm | None:
        """Of those shown to beat the baseline, the smallest gap. A tie goes to the higher F1."""

        def rank(arm: Arm) -> tuple[float, float]:
            return round(self.validation_gap(arm), 12), -self.validation[arm].mean("f1_weighted")

        if self.baseline not in self.contenders:
            return min(self.contenders, key=rank, default=None)
        better = (arm for arm, p_value in self.p_values.items() if p_value <= LEVEL)
        return min(better, key=rank, default=self.baseline)

    def _change(self, arm: Arm, metric: str) -> Change:
        same_variant = arm.variant == self.baseline.variant
        return Change(self.validation[arm], self.validation[self.baseline], metric, same_variant)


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
    baseline, chosen, measure = contest.baseline, contest.chosen, contest.judged_by
    row: dict[str, Any] = {"verdict": NOT_FOUND, "levelled_down": False, "reason": _reason(contest)}
    row |= {"max_f1_loss": contest.max_f1_loss, "judged_by": measure}
    row["baseline_validation_gap"] = contest.validation_gap(baseline)
    if chosen:
        row |= {f"chosen_{key}": value for key, value in chosen._asdict().items()}
        row["chosen_validation_gap"] = contest.validation_gap(chosen)
        least = min(contest.p_values.values(), default=np.nan)
        row["validation_p_value"] = contest.p_values.get(chosen, least)
        row["rivals_tested"] = len(contest.p_values)
    for role, arm in {"baseline": baseline, "chosen": chosen}.items():
        if arm and not contest.learned(arm):
            return row | {"not_learned": role}
    rivals = (arm for arm in contest.validation if arm != baseline)
    tests = {arm: _gap_test(contest, arm, verdicts) for arm in rivals}
    lowered = [arm for arm, test in tests.items() if test.significant and test.estimate < 0]
    row["better_on_test"] = json.dumps([arm for arm in lowered if has_learned(contest.test[arm])])
    if chosen and chosen != baseline:
        test = tests[chosen]
        row["verdict"] = NOT_FOUND if test.significant and chosen not in lowered else test.verdict
        row |= {"p_value": test.p_value, "levelled_down": bool(test.levelled_down)}
        for name in ("worse_served_gain", "better_served_loss", "share_removed"):
            row[name] = test.details.get(name)
        changes = {
            "gap": difference_between(chosen, baseline, contest.measured, contest.metric),
            "f1": difference_between(chosen, baseline, contest.test, "f1_weighted"),
            "judged": test,
        }
        for name, one in changes.items():
            row |= {f"{name}_change": one.estimate, f"{name}_low": one.low}
            row[f"{name}_high"] = one.high
    return row


def _reason(contest: Contest) -> str:
    if np.isnan(contest.validation_gap(contest.baseline)):
        return "no_gap"
    if contest.chosen is None:
        return "none_learned"
    if contest.chosen == contest.baseline:
        return "none_shown_better" if contest.p_values else "none_within_budget"
    return "smaller_gap" if contest.baseline in contest.contenders else "best_learned"


def _gap_test(contest: Contest, arm: Arm, verdicts: Sequence[Verdict]) -> Verdict:
    """The corrected one, if the verdicts have it."""
    test = (arm, contest.baseline), contest.measured[arm].on.name, contest.judged_by
    found = next((row for row in verdicts if (row.arms, row.set, row.metric) == test), None)
    return found or difference_between(arm, contest.baseline, contest.measured, contest.judged_by)
