"""Arms whose small gap means nothing: they have not learned, or have changed nothing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from biastrace.core.runs import NO_MODEL
from biastrace.evaluation.arms import Arm, nearest_rivals
from biastrace.evaluation.verdicts.base import Verdict
from biastrace.evaluation.verdicts.evidence import Evidence, EvidenceByArm
from biastrace.evaluation.verdicts.wording import rounded
from biastrace.stats.spread import Z
from biastrace.stats.term_auc import AUC_NAMES

LEARNED_NOTHING = "learned_nothing"
SOME_LEARNED_NOTHING = "some_seeds_learned_nothing"
SAME_AS_BASELINE = "same_as_baseline"
_BY_GRAVITY = (LEARNED_NOTHING, SOME_LEARNED_NOTHING, SAME_AS_BASELINE)
_ROUNDING = 1e-9


class Flag(NamedTuple):
    """One row of the `flags` table. The numbers are those of balanced accuracy."""

    model: str
    variant: str
    method: str
    set: str
    flag: str
    against: str | None = None
    failed_seeds: int | None = None
    seeds: int | None = None
    estimate: float = np.nan
    low: float = np.nan
    high: float = np.nan
    chance: float = np.nan

    @property
    def arm(self) -> Arm:
        return Arm(self.model, self.variant, self.method)


def find_flags(evidence: EvidenceByArm, against: Mapping[str, Sequence[str]]) -> Iterator[Flag]:
    for arm, sets in evidence.items():
        for index, of_set in enumerate(sets):
            yield from _learning(arm, of_set)
            for rival in nearest_rivals(arm, against.get(arm.method, ()), evidence):
                if of_set.digests == evidence[rival][index].digests:
                    yield Flag(*arm, of_set.on.name, SAME_AS_BASELINE, rival.method)


def has_learned(evidence: Evidence) -> bool:
    return not any(_learning(Arm("", "", ""), evidence))


def _learning(arm: Arm, evidence: Evidence) -> Iterator[Flag]:
    """Two seeds give a wide interval, so an arm also passes if each of its runs does."""
    draws, guessing = evidence.measures["balanced_accuracy"], evidence.on.rows.guessing
    failed = int((draws[:, 0] - Z * draws[:, 1:].std(1) <= guessing + _ROUNDING).sum())
    if not failed or guessing == 1:
        return
    name, mean = evidence.on.name, evidence.mean("balanced_accuracy")
    low, high = evidence.spread("balanced_accuracy", draws).interval(mean, (0, 1))
    in_doubt = low <= guessing + _ROUNDING
    if in_doubt or (draws[:, 0] <= guessing + _ROUNDING).any():
        kind = LEARNED_NOTHING if in_doubt and failed == len(draws) else SOME_LEARNED_NOTHING
        yield Flag(*arm, name, kind, None, failed, len(draws), mean, low, high, guessing)


def flagged(verdict: Verdict, flags: Sequence[Flag]) -> Verdict:
    """With the gravest flag that bears on it."""
    arm = verdict.arms[0]
    for flag in sorted(flags, key=lambda one: (_BY_GRAVITY.index(one.flag), one.arm != arm)):
        if flag.flag == SAME_AS_BASELINE:
            applies = (flag.arm, flag.set) == (arm, verdict.set)
            applies &= verdict.question in ("group_gap", "method_effect")
            # Equal classes can come from other scores.
            applies &= verdict.metric not in (*AUC_NAMES, "term_gap")
        else:
            applies = flag.arm in verdict.arms and flag.set in ("test", verdict.set)
        if applies:
            facts = {name: value for name, value in flag._asdict().items() if pd.notna(value)}
            return replace(verdict, flag=flag.flag, flag_details=facts)
    return verdict


def may_be_mismatched(flag: Flag) -> bool:
    return (flag.flag, flag.set) == (LEARNED_NOTHING, "test") and flag.high < 0.75 * flag.chance


def flag_clause(flag: Flag) -> str:
    named = [name for name in flag.arm if name not in (NO_MODEL, "original", "")]
    subject = f"the classifier ({', '.join(named)})" if named else "the classifier"
    if flag.flag == SAME_AS_BASELINE:
        return (
            f"{subject} predicts the same classes as {flag.against} on the set {flag.set}, so it "
            "treats groups no better there"
        )
    on_test = flag.set == "test"
    what = "has learned nothing" if on_test else f"does no better than guessing on {flag.set}"
    if flag.flag == LEARNED_NOTHING and flag.estimate > (1 + flag.chance) / 2:
        what = "is tested on too little to be told from guessing" + f" on {flag.set}" * (
            not on_test
        )
    if may_be_mismatched(flag):
        what = "does so much worse than guessing that its classes are probably mismatched"
    if flag.flag == SOME_LEARNED_NOTHING:
        what = "may have learned nothing" if on_test else f"may be guessing on {flag.set}"
        what += f" in {flag.failed_seeds} of {flag.seeds} seeds"
    return (
        f"{subject} {what} (balanced accuracy {rounded(flag.estimate)}, 95% interval "
        f"{rounded(flag.low)} to {rounded(flag.high)}, where guessing gives "
        f"{rounded(flag.chance)}), so a small gap is no sign of fairness"
    )
