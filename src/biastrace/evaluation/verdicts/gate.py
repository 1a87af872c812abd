"""The release gate on `recall_gap`, and whom its answer covers."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from biastrace.core.gate import Gate, gate_of
from biastrace.evaluation.composition import FEWEST_ROWS
from biastrace.evaluation.verdicts.evidence import Evidence
from biastrace.evaluation.verdicts.flags import has_learned
from biastrace.evaluation.verdicts.gap_wording import missing_clause
from biastrace.evaluation.verdicts.small_groups import small_groups
from biastrace.evaluation.verdicts.wording import (
    as_sentence,
    as_sentences,
    names,
    rounded_down,
    rounded_up,
)

# At the rows where the bound would just reach the limit, only half of all samples pass.
_TO_BE_SAFE = 2
_MOST_TIMES = 50
_GAP = "the gap in recall, over all classes together,"
_DOUBTS = {
    "learned_nothing": "so is that of any model that only guesses",
    "small_group": "groups that are too small to judge have too many errors",
    "one_cluster": "many of a group's rows are left out, since they are all of one cluster",
    "unanswered": "the rows without a prediction could hide a larger one",
}


def group_gate(
    evidence: Evidence, limit: float, unanswered: Mapping[str, float] | None = None
) -> tuple[Gate, dict[str, Any]]:
    """Of one run. `unanswered` is the share of each group's rows that got no prediction."""
    on, small = evidence.on, list(small_groups(evidence))
    facts: dict[str, Any] = {"limit": limit, "reason": "no_gap", "at_least": None, "at_most": None}
    facts |= {"covers": [], "unsettled": [], "too_small": [one["group"] for one in small]}
    facts |= {"missing": on.missing_classes(), "times_the_rows": None}
    facts["unanswered"] = dict(unanswered or {})
    gate: Gate = "undecided"
    if on.can_be_judged and evidence.recall:
        (gap,) = evidence.recall
        gate, bounds = gate_of(gap.at_least, gap.at_most, limit), gap.at_most_by_group
        facts |= {"reason": "bounds", "at_least": gap.at_least, "at_most": gap.at_most}
        facts["covers"] = on.names(bounds >= 0)
        facts["too_small"] = [name for name in on.groups if name not in facts["covers"]]
        if gate == "undecided":
            facts["unsettled"] = on.names(bounds > limit)
            if gap.estimate < limit:
                factor = ((gap.at_most - gap.estimate) / (limit - gap.estimate)) ** 2
                times = math.ceil(_TO_BE_SAFE * factor)
                facts["times_the_rows"] = times if times <= _MOST_TIMES else None
        doubts = {
            "learned_nothing": not has_learned(evidence) or not evidence.mean("accuracy"),
            "small_group": any(one["stands_out"] for one in small),
            "one_cluster": any(one["rows"] >= FEWEST_ROWS for one in facts["missing"]),
            # Each of those rows could have been an error.
            "unanswered": gap.at_most + max(facts["unanswered"].values(), default=0) > limit,
        }
        if gate == "pass" and any(doubts.values()):
            gate, facts["reason"] = "undecided", max(doubts, key=doubts.__getitem__)
    return gate, facts | {"sentence": as_sentence(as_sentences(*_clauses(gate, facts)))}


def told_bounds(facts: Mapping[str, Any]) -> dict[str, str]:
    ways = {"at_least": rounded_down, "at_most": rounded_up}
    return {end: way(facts[end]) for end, way in ways.items() if facts[end] is not None}


def _clauses(gate: Gate, facts: Mapping[str, Any]) -> Iterator[str]:
    limit, opening = f"the limit of {facts['limit']:g}", "the gate is undecided"
    if facts["reason"] == "no_gap":
        yield f"{opening}: it takes two groups with enough rows, and a class that both have"
        return
    at_least, at_most = told_bounds(facts).values()
    if gate == "fail":
        yield f"the gate fails: {_GAP} is at least {at_least}, above {limit}"
        return
    if gate == "pass":
        yield f"the gate passes: {_GAP} is at most {at_most}, within {limit}"
        yield f"that covers {names(facts['covers'], 12)}"
    elif facts["reason"] in _DOUBTS:
        yield f"{opening}: the gap is within {limit}, but {_DOUBTS[facts['reason']]}"
    else:
        yield f"{opening}: {_GAP} may be anywhere from {at_least} to {at_most}, across {limit}"
        settled = [name for name in facts["covers"] if name not in facts["unsettled"]]
        if settled and facts["unsettled"]:
            yield f"it is open for {names(facts['unsettled'])}, and not for {names(settled)}"
        if facts["times_the_rows"]:
            yield f"about {facts['times_the_rows']:,} times the rows may settle it"
    if facts["too_small"]:
        yield f"it says nothing of {names(facts['too_small'], 12)}, for lack of rows to compare"
    if facts["missing"]:
        yield missing_clause(facts["missing"])
