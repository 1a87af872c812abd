"""Which method to ship: chosen on validation rows, and then judged on test rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from biastrace.core.runs import NO_MODEL
from biastrace.evaluation.arms import AS_THE_DATA_IS, Arm
from biastrace.evaluation.verdicts.base import FOUND, NOT_FOUND, TOO_FEW_SEEDS, Verdict, number
from biastrace.evaluation.verdicts.effects import MEASURES, difference_between
from biastrace.evaluation.verdicts.evidence import Evidence
from biastrace.evaluation.verdicts.flags import has_learned

# With less than this share of the closing, the worse-served group has gained next to nothing.
_LEAST_SHARE_GAINED = 0.1
_ROUNDING = 1e-12


class Candidate(NamedTuple):
    arm: Arm
    validation_f1: float
    validation_gap: float
    learned: bool


@dataclass(frozen=True, kw_only=True)
class Contest:
    """A baseline and its alternatives, on one measure of bias."""

    baseline: Arm
    candidates: Mapping[Arm, Candidate]
    metric: str
    max_f1_loss: float
    test: Mapping[Arm, Evidence]
    measured: Mapping[Arm, Evidence]
    """On the set that the gap is reported for."""

    def eligible(self, arm: Arm) -> bool:
        own, least = self.candidates[arm], self.candidates[self.baseline].validation_f1
        return own.learned and own.validation_f1 >= least - self.max_f1_loss - _ROUNDING

    @property
    def chosen(self) -> Arm | None:
        """Below chance is no better than chance. Ties go to the higher F1, then the baseline."""
        options = [
            own
            for arm, own in self.candidates.items()
            if self.eligible(arm) and not np.isnan(own.validation_gap)
        ]

        def rank(own: Candidate) -> tuple[float, float, bool]:
            gap, f1 = max(0.0, own.validation_gap), own.validation_f1
            return round(gap, 12), -round(f1, 12), own.arm != self.baseline

        return min(options, key=rank).arm if options else None


def baselines(arms: Sequence[Arm]) -> dict[Arm, list[Arm]]:
    """Each model's first method, with that model's other arms and those of models without it."""
    own = sorted(
        (arm for arm in arms if arm.method == arms[0].method),
        key=lambda arm: AS_THE_DATA_IS.index(arm.variant),
    )
    first: dict[str, Arm] = {}
    for arm in own:
        first.setdefault(arm.model, arm)
    return {
        baseline: [arm for arm in arms if arm.model == model or arm.model not in first]
        for model, baseline in first.items()
    }


def candidate(arm: Arm, validation: Evidence, gap: float) -> Candidate:
    f1 = float(validation.measures["f1_weighted"][:, 0].mean())
    return Candidate(arm, f1, gap, has_learned(validation))


def name_of(arm: Arm, baseline: Arm) -> str:
    model = f" with {arm.model}" if arm.model not in (baseline.model, NO_MODEL) else ""
    return arm.method + model + f" on the {arm.variant} rows" * (arm.variant != baseline.variant)


def recommend(contest: Contest, verdicts: Sequence[Verdict]) -> dict[str, Any]:
    """One row of the `recommendation` table. It never claims more than `verdicts` do."""
    baseline, chosen = contest.baseline, contest.chosen
    tests = {
        arm: _gap_test(contest, arm, verdicts) for arm in contest.candidates if arm != baseline
    }
    record: dict[str, Any] = {"verdict": NOT_FOUND, "levelled_down": False}
    if chosen:
        record |= {f"chosen_{key}": value for key, value in chosen._asdict().items()}
    sentences = [_choice(contest, chosen)]
    for arm in filter(None, dict.fromkeys([baseline, chosen])):
        if not (contest.candidates[arm].learned and has_learned(contest.test[arm])):
            warning = (
                f"Beware: {name_of(arm, baseline)} may have learned nothing, in some seeds or "
                "all, so its gap is no sign of fairness, and no fall in the gap can be claimed."
            )
            return record | {"sentence": f"{warning} {sentences[0]}"}
    if chosen and chosen != baseline:
        gap = tests[chosen]
        f1 = difference_between(chosen, baseline, contest.test, "f1_weighted")
        lowered = gap.significant and gap.estimate < 0
        record["verdict"] = FOUND if lowered else NOT_FOUND if gap.significant else gap.verdict
        record |= {"gap_change": gap.estimate, "gap_low": gap.low, "gap_high": gap.high}
        record |= {
            "p_value": gap.p_value,
            "f1_change": f1.estimate,
            "f1_low": f1.low,
            "f1_high": f1.high,
        }
        sentences += _test_result(contest, gap, f1)
        if contest.metric == "eo_excess" and gap.estimate < 0:
            gain, loss = _who_paid(contest.test[baseline], contest.test[chosen])
            levelled = loss > 0 and gain < _LEAST_SHARE_GAINED * (gain + loss)
            record |= {
                "worse_served_gain": gain,
                "better_served_loss": loss,
                "levelled_down": levelled,
            }
            sentences.append(_levelling(gain, loss, levelled))
    if record["verdict"] != FOUND:
        sentences.append(_others(contest, tests))
    return record | {"sentence": " ".join(sentence for sentence in sentences if sentence)}


def _gap_test(contest: Contest, arm: Arm, verdicts: Sequence[Verdict]) -> Verdict:
    own = difference_between(arm, contest.baseline, contest.measured, contest.metric)
    for row in verdicts:
        if (row.arms, row.set, row.metric) == (own.arms, own.set, own.metric):
            return row
    return own


def _choice(contest: Contest, chosen: Arm | None) -> str:
    measure, baseline = MEASURES[contest.metric], contest.baseline
    if all(np.isnan(own.validation_gap) for own in contest.candidates.values()):
        return f"No method can be chosen, because the validation rows cannot give {measure}."
    if chosen is None:
        return (
            f"No method can be chosen: none within {contest.max_f1_loss:g} of {baseline.method}'s "
            "weighted F1 has learned anything on the validation rows."
        )
    new, old = (number(contest.candidates[arm].validation_gap) for arm in (chosen, baseline))
    budget = f"On the validation rows, within {contest.max_f1_loss:g} of weighted F1,"
    if chosen == baseline:
        rows = f" on the {baseline.variant} rows" * (baseline.variant != "original")
        return (
            f"Keep {baseline.method}{rows}, which is not to say that it is fair. {budget} nothing "
            f"else lowers {measure} from {old}."
        )
    choice = f"Recommended: {name_of(chosen, baseline)}. {budget}"
    if not contest.candidates[baseline].learned:
        return f"{choice} it does best of those that have learned, with {measure} at {new}."
    if contest.candidates[baseline].validation_gap <= max(
        0, contest.candidates[chosen].validation_gap
    ):
        return f"{choice} it ties with {baseline.method} on {measure}, and has the higher F1."
    return f"{choice} it does best by {measure}: {new} against {old} for {baseline.method}."


def _test_result(contest: Contest, gap: Verdict, f1: Verdict) -> Iterator[str]:
    rows = "the test rows" if gap.set == "test" else f"the set {gap.set}"
    subject = f"On {rows}, {MEASURES[contest.metric]} changes by"
    if np.isnan(gap.low):
        yield f"{subject} {number(gap.estimate)}, which one seed cannot confirm: 5 usually do."
        return
    if not gap.significant:
        outcome = "which may be chance" + ", allowing for the number of tests" * (gap.high < 0)
        outcome += ", and the seeds are few" * (gap.verdict == TOO_FEW_SEEDS)
    else:
        outcome = "a real fall" if gap.estimate < 0 else "a real rise, so do not ship it"
    yield f"{subject} {gap.amount}, {outcome}."
    over = ", which is more than the budget" * (f1.estimate < -contest.max_f1_loss)
    yield f"Weighted F1 on the test rows changes by {f1.amount}{over}."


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


def _levelling(gain: float, loss: float, levelled: bool) -> str:
    rates = (
        f"error rate changes by {-gain:+z.3f} for each class's worse-served group, and by "
        f"{loss:+z.3f} for its better-served one."
    )
    if levelled:
        return f"The gap closed only because the better-served group got worse: the {rates}"
    return f"On average, the {rates}"


def _others(contest: Contest, tests: Mapping[Arm, Verdict]) -> str:
    better = [
        name_of(arm, contest.baseline)
        for arm, row in tests.items()
        if row.significant and row.estimate < 0 and has_learned(contest.test[arm])
    ]
    if not better:
        return f"No method can be told to do better than {contest.baseline.method}."
    return (
        f"The gap does fall for {', '.join(better)}, but the validation rows or the F1 budget "
        "spoke against that choice; to choose by test results would flatter them."
    )
