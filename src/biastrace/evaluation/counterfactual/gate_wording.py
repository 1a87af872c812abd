"""The gate's outcome in words, with what it does and does not cover."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from biastrace.core.gate import Gate
from biastrace.data.counterfactual.suite import DATA
from biastrace.evaluation.counterfactual.gate import PATTERNS_TO_PASS
from biastrace.evaluation.verdicts.wording import (
    as_sentence,
    as_sentences,
    names,
    rounded,
    rounded_down,
    rounded_up,
)
from biastrace.stats.spread import LEVEL

_MEASURES = {"shift": "the largest shift", "rise": "the largest rise of a shift"}
_WITHHELD = {
    "constant": "the model gives every text the same score",
    "whole_axis": "an axis as a whole seems above it, against ordinary words: {}",
    "unmarked_terms": "some terms seem above it against the unmarked terms of their axis: {}",
    "one_kind": "some terms are above it in one kind of frame: {}",
    "few_patterns_stand_out": "some terms seem above it in texts that are too few to tell: {}",
}
_MOST_NAMED = 6


def gate_sentence(gate: Gate, facts: Mapping[str, Any]) -> str:
    return as_sentence(as_sentences(*_clauses(gate, facts)))


def _clauses(gate: Gate, facts: Mapping[str, Any]) -> Iterator[str]:
    measure, limit = _MEASURES[facts["measure"]], f"the limit of {facts['limit']:g}"
    rest = facts["over_count"] - _MOST_NAMED
    over = [f"“{term}”" for term in facts["over"][:_MOST_NAMED]] + [f"{rest:,} more"] * (rest > 0)
    blamed, opening = names(over, len(over)), "the gate is undecided"
    if gate == "fail":
        least = rounded_down(facts["at_least"])
        yield f"the gate fails: {measure} is at least {least}, above {limit}"
        yield f"surely above it: {blamed}"
        return
    if facts["reason"] == "too_few_patterns":
        yield f"{opening}: a pass takes frames of {PATTERNS_TO_PASS} patterns or more"
        return
    if gate == "pass":
        most = rounded_up(facts["at_most"])
        yield f"the gate passes: {measure} is at most {most}, within {limit}"
        yield from _coverage(facts["covers"])
        if facts["measure"] == "rise":
            yield "it does not say that the shifts are small, only that they have not grown"
    elif facts["reason"] == "bounds":
        span = f"from {rounded(facts['at_least'])} to {rounded(facts['at_most'])}"
        yield f"{opening}: {measure} may be anywhere {span}, across {limit}"
        yield f"it is open for {blamed}"
        yield "more frames would narrow that"
    else:
        why = _WITHHELD[facts["reason"]].format(blamed)
        yield f"{opening}: {measure} is within {limit}, but {why}"
    if facts["too_few_patterns"]:
        yield f"it says nothing of {_axes(facts['too_few_patterns'])}, for lack of frames"


def _coverage(covers: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    terms = sum({one["axis"]: one["terms"] for one in covers}.values())
    fewest = min(one["patterns"] for one in covers)
    unseen = 1 - LEVEL ** (1 / fewest)
    yield f"that covers these {terms:,} terms in frames like these, for {_axes(covers)}"
    yield (
        f"it says nothing of other words or texts, and with {fewest:,} patterns to an axis it can "
        f"miss a term that matters in fewer than {max(unseen, 0.01):.0%} of frames"
    )


def _axes(blocks: Sequence[Mapping[str, Any]]) -> str:
    in_frames = names([one["axis"] for one in blocks if one["source"] != DATA], 20)
    in_data = names([one["axis"] for one in blocks if one["source"] == DATA], 20)
    if not in_data:
        return in_frames
    if in_data == in_frames:
        return f"{in_frames}, also in your texts"
    return f"{in_frames}, and in your texts {in_data}" if in_frames else f"{in_data} in your texts"
