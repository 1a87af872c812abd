"""Whether a repair helps, whether it harms, and which of several to ship."""

from collections.abc import Sequence
from typing import NamedTuple

from biastrace.evaluation.repairs.labelled import RECALL
from biastrace.evaluation.repairs.measures import Measures

MIN_AGREEMENT = 0.95
_AGREEMENTS = (
    "agreement",
    "ordinary_agreement",
    "frame_agreement",
    "other_sense_agreement",
    "other_output_agreement",
)
_OTHER_FLIPS = ("unseen_flip_rate", "data_flip_rate")
_MOST_LOST = {"f1": 0.01, RECALL: 0.05}
_LEAST_SENSITIVITY = 0.85
_LEAST_FALL = 0.25
_CLEARLY_BETTER = 0.8
_MOST_SLACK = 0.05


class Tried(NamedTuple):
    kind: str
    measures: Measures
    helps: bool
    harms: list[str]
    """The measures that fell too far."""
    doubts: list[str]
    """Those below their floor by no more than noise."""


def judge(
    kind: str, after: Measures, before: Measures, min_agreement: float, slack: float = 1
) -> Tried:
    """`slack` is in standard errors, so that a few texts' luck does not cost a sound repair."""
    spread, was = after["spread"], before["spread"]
    fall = was.value - spread.value
    helps = fall > max(_LEAST_FALL * was.value, spread.error_of_change(was) / slack)
    helps &= after["flip_rate"].value <= before["flip_rate"].value
    harms, doubts = list[str](), list[str]()
    for name, shortfall in _shortfalls(after, before, min_agreement).items():
        error = min(after[name].error_of_change(before[name]), _MOST_SLACK)
        if shortfall > 0:
            (harms if shortfall > slack * error else doubts).append(name)
    return Tried(kind, after, helps, harms, doubts)


def _shortfalls(after: Measures, before: Measures, min_agreement: float) -> dict[str, float]:
    floors = dict.fromkeys(_AGREEMENTS, min_agreement)
    for name, was in before.items():
        if (most := _MOST_LOST.get(name.partition(":")[0])) is not None:
            floors[name] = was.value - most
    if "sensitivity" in before:
        floors["sensitivity"] = _LEAST_SENSITIVITY * before["sensitivity"].value
    if "mention_agreement" in before:
        # Decisions that flipped with the term are meant to change.
        flips = before["data_flip_rate"].value if "data_flip_rate" in before else 0
        floors["mention_agreement"] = min_agreement - 2 * flips
    below = {name: floor - after[name].value for name, floor in floors.items() if name in after}
    risen = {name: after[name].value - before[name].value for name in _OTHER_FLIPS if name in after}
    return below | risen


def best_of(tried: Sequence[Tried]) -> Tried | None:
    """They come in the order of preference, so a later one must be clearly better."""
    best = None
    for one in tried:
        spread = one.measures["spread"].value
        is_better = best is None or spread < _CLEARLY_BETTER * best.measures["spread"].value
        if one.helps and not one.harms and is_better:
            best = one
    return best
