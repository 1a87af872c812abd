"""Is EO larger than shuffled groups make it?"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from biastrace.evaluation.arms import Arm
from biastrace.evaluation.verdicts.base import TOO_FEW_ROWS, Verdict, families
from biastrace.evaluation.verdicts.evidence import Evidence, EvidenceByArm
from biastrace.evaluation.verdicts.wording import amount, rounded, shortfall
from biastrace.stats.correction import max_t, standardised


def group_gaps(evidence: EvidenceByArm) -> Iterator[Verdict]:
    """For each arm and set with groups: the mean over classes and, of three or more, each class."""
    for arms in families(evidence):
        grouped = [(arm, one) for arm in arms for one in evidence[arm] if one.on.groups]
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
            yield from (_gap(*test).decided(p) for test, p in zip(tests, p_values, strict=True))
        for arm, one in grouped:
            if not one.gaps:
                yield Verdict.about(
                    "group_gap", arm, metric="eo", set=one.on.name, verdict=TOO_FEW_ROWS
                )


def _gap(arm: Arm, evidence: Evidence, label: str | None) -> Verdict:
    gap = evidence.gaps[label]
    return Verdict.about(
        "group_gap",
        arm,
        metric="eo",
        set=evidence.on.name,
        label=label,
        estimate=float(gap.permuted[0]),
        low=gap.interval[0],
        high=gap.interval[1],
        chance=float(gap.permuted[1:].mean()),
        details={"one_seed": evidence.one_seed, **_who(evidence, label)},
    ).with_needs(gap.spread, len(evidence.on))


def _who(evidence: Evidence, label: str | None) -> dict[str, Any]:
    """Which groups have the highest and the lowest rate, in the larger of a class's two gaps."""
    labels = list(evidence.on.labels)
    if label is None and len(labels) > 2:
        return {}
    index = labels.index(label) if label is not None else evidence.on.positive
    index = 1 if index is None else index
    kind, worst, best = evidence.larger_gap(index)
    rates, groups = evidence.rates.mean(0)[:, kind, index], evidence.on.groups
    return {
        "class": labels[index],
        "rate": ("fnr", "fpr")[kind],
        "worst": {"group": groups[worst], "value": rates[worst]},
        "best": {"group": groups[best], "value": rates[best]},
    }


def gap_clause(row: Verdict) -> str:
    if np.isnan(row.estimate):
        return (
            "no class has rows of two groups both inside and outside it, so there is no gap to "
            "measure: about 100 test rows of each class and group would do"
        )
    details = row.details
    subject = "the gap between groups" + (f" for {row.label}" if row.label is not None else "")
    subject += ", in this one seed," * details["one_seed"]
    facts = f"EO is {amount(row)}, where shuffled groups give {rounded(row.chance)}"
    if not row.significant:
        return f"{subject} cannot be told from chance: {facts}{shortfall(row)}"
    if name := details.get("class"):
        error = f"{name} is missed" if details["rate"] == "fnr" else f"others are taken for {name}"
        ends = details["worst"], details["best"]
        worst, best = (f"{100 * end['value']:.3g}% for {end['group']}" for end in ends)
        facts += f", and {error} at a rate of {worst} against {best}"
    return f"{subject} is larger than chance: {facts}"
