"""Arms whose small gap means nothing: they have not learned, or have changed nothing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from biastrace.core.runs import NO_MODEL
from biastrace.evaluation.arms import Arm, nearest_rivals
from biastrace.evaluation.verdicts.base import Verdict, number
from biastrace.evaluation.verdicts.evidence import Evidence
from biastrace.stats.spread import Z
from biastrace.stats.term_auc import AUC_NAMES

LEARNED_NOTHING = "learned_nothing"
SOME_LEARNED_NOTHING = "some_seeds_learned_nothing"
SAME_AS_BASELINE = "same_as_baseline"
_BY_GRAVITY = (LEARNED_NOTHING, SOME_LEARNED_NOTHING, SAME_AS_BASELINE)
_ROUNDING = 1e-9


class Flag(NamedTuple):
    arm: Arm
    set: str
    flag: str
    clause: str


def find_flags(
    evidence: Mapping[Arm, Sequence[Evidence]], against: Mapping[str, Sequence[str]]
) -> Iterator[Flag]:
    for arm, sets in evidence.items():
        for index, own in enumerate(sets):
            yield from _learning(arm, own)
            for rival in nearest_rivals(arm, against.get(arm.method, ()), evidence):
                if set(own.digests) == set(evidence[rival][index].digests):
                    clause = (
                        f"predicts the same classes as {rival.method} on the set {own.on.name}, so "
                        "it treats groups no better there"
                    )
                    yield Flag(arm, own.on.name, SAME_AS_BASELINE, clause)


def has_learned(evidence: Evidence) -> bool:
    return not any(_learning(Arm("", "", ""), evidence))


def _learning(arm: Arm, evidence: Evidence) -> Iterator[Flag]:
    """Two seeds give a wide interval, so an arm also passes if each of its runs does."""
    draws, name = evidence.measures["balanced_accuracy"], evidence.on.name
    guessing = evidence.on.rows.guessing
    failed = int((draws[:, 0] - Z * draws[:, 1:].std(1) <= guessing + _ROUNDING).sum())
    if not failed or guessing == 1:
        return
    mean = float(draws[:, 0].mean())
    low, high = evidence.spread("balanced_accuracy", draws).interval(mean, (0, 1))
    facts = (
        f"balanced accuracy {number(mean)}, 95% interval {number(low)} to {number(high)}, where "
        f"guessing gives {number(guessing)}"
    )
    what = "has learned nothing" if name == "test" else f"does no better than guessing on {name}"
    consequence = "so a small gap is no sign of fairness"
    if low <= guessing + _ROUNDING and failed == len(draws):
        yield Flag(arm, name, LEARNED_NOTHING, f"{what} ({facts}), {consequence}")
    elif low <= guessing + _ROUNDING or (draws[:, 0] <= guessing + _ROUNDING).any():
        what = "may have learned nothing" if name == "test" else f"may be guessing on {name}"
        clause = f"{what} in {failed} of {len(draws)} seeds ({facts}), {consequence}"
        yield Flag(arm, name, SOME_LEARNED_NOTHING, clause)


def flagged(verdict: Verdict, flags: Sequence[Flag]) -> Verdict:
    """The gravest flag that bears on the verdict opens its sentence."""
    for flag in sorted(
        flags, key=lambda one: (_BY_GRAVITY.index(one.flag), one.arm != verdict.arms[0])
    ):
        if flag.flag == SAME_AS_BASELINE:
            applies = (flag.arm, flag.set) == (verdict.arms[0], verdict.set)
            applies &= verdict.question in ("group_gap", "method_effect")
            # Equal classes can come from other scores.
            applies &= verdict.metric not in (*AUC_NAMES, "term_gap")
        else:
            applies = flag.arm in verdict.arms and flag.set in ("test", verdict.set)
        if applies:
            rest = verdict.sentence[0].lower() + verdict.sentence[1:]
            return replace(verdict, flag=flag.flag, sentence=f"{opening(flag)}; {rest}")
    return verdict


def opening(flag: Flag) -> str:
    named = [name for name in flag.arm if name not in (NO_MODEL, "original", "")]
    return f"The classifier {'(' + ', '.join(named) + ') ' if named else ''}{flag.clause}"
