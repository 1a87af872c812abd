"""Is EO larger than shuffled groups make it?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from biastrace.evaluation.arms import Arm
from biastrace.evaluation.verdicts.base import TOO_FEW_ROWS, Verdict, families, number
from biastrace.evaluation.verdicts.evidence import Evidence
from biastrace.stats.correction import max_t, standardised

QUESTION = "group_gap"


def group_gaps(evidence: Mapping[Arm, Sequence[Evidence]]) -> Iterator[Verdict]:
    """For each arm and set with groups: the mean over classes and, of three or more, each class."""
    for family in families(evidence):
        grouped = [(arm, one) for arm, sets in family.items() for one in sets if one.on.groups]
        tests = [
            (arm, one, label)
            for arm, one in grouped
            for label in one.gaps
            if label is None or len(one.on.labels) > 2
        ]
        if tests:
            permuted = [one.gaps[label].permuted for _, one, label in tests]
            draws = min(map(len, permuted))
            p_values = max_t(standardised(np.array([values[:draws] for values in permuted])))
            yield from (_judge(*test, p) for test, p in zip(tests, p_values, strict=True))
        for arm, one in grouped:
            if not one.gaps:
                yield replace(Verdict.about(QUESTION, arm, metric="eo"), set=one.on.name).saying(
                    TOO_FEW_ROWS,
                    "No class has rows of two groups both inside and outside it, so there is no "
                    "gap to measure: about 100 test rows of each class and group would do",
                )


def _judge(arm: Arm, evidence: Evidence, label: str | None, p_value: float) -> Verdict:
    gap = evidence.gaps[label]
    row = replace(
        Verdict.about(QUESTION, arm, metric="eo"),
        set=evidence.on.name,
        label=label,
        estimate=float(gap.permuted[0]),
        low=gap.interval[0],
        high=gap.interval[1],
        chance=float(gap.permuted[1:].mean()),
        p_value=float(p_value),
    )
    subject = "The gap between groups" + (f" for {label}" if label is not None else "")
    if len(evidence.seeds) == 1 and not evidence.fixed:
        subject += ", in this one seed,"
    facts = f"EO is {row.amount}, where shuffled groups give {number(row.chance)}"
    return row.decided(
        found=f"{subject} is larger than chance: {facts}{_who(evidence, label)}",
        not_found=f"{subject} cannot be told from chance: {facts}",
        spread=gap.spread,
        rows=len(evidence.on),
    )


def _who(evidence: Evidence, label: str | None) -> str:
    """Which group bears the larger of a class's two gaps."""
    labels = list(evidence.on.labels)
    if label is None and len(labels) > 2:
        return ""
    index = labels.index(label) if label is not None else evidence.on.positive
    index = 1 if index is None else index
    kind, *groups = evidence.larger_gap(index)
    rates = evidence.rates.mean(0)[:, kind, index]
    worst, best = (f"{100 * rates[group]:.3g}% for {evidence.on.groups[group]}" for group in groups)
    error = f"{labels[index]} is missed" if kind == 0 else f"others are taken for {labels[index]}"
    return f", and {error} at a rate of {worst} against {best}"
