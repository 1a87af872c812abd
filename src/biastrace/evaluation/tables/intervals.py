"""The `intervals` table: each arm's means over seeds, with intervals over seeds and rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from biastrace.evaluation.arms import ARM_COLUMNS, Arm
from biastrace.evaluation.tables.evidence import StudyEvidence
from biastrace.evaluation.verdicts.evidence import Evidence
from biastrace.stats.classification import ratio
from biastrace.stats.fairness import trials_of
from biastrace.stats.proportions import wilson
from biastrace.stats.spread import Z, over_seeds
from biastrace.stats.term_auc import AUC_NAMES

_RATE = (0.0, 1.0)
_PARTS = ["label", "group", "term"]


class Interval(NamedTuple):
    label: str | None
    group: str | None
    term: str | None
    metric: str
    estimate: float
    low: float
    high: float
    chance: float = np.nan


def interval_table(
    evidence: StudyEvidence, added: Sequence[Mapping[Arm, Iterable[Interval]]]
) -> pd.DataFrame:
    """`added` are the analyses' intervals on the test rows."""
    parts = []
    for arm, sets in evidence.sets.items():
        for of_set in sets:
            found, name = intervals_of(of_set), of_set.on.name
            if name == "test":
                found += [interval for by_arm in added for interval in by_arm.get(arm, ())]
            parts.append(as_frame(found).assign(**arm._asdict(), set=name))
    return pd.concat(parts, ignore_index=True)[[*ARM_COLUMNS, "set", *Interval._fields]]


def as_frame(intervals: list[Interval]) -> pd.DataFrame:
    table = pd.DataFrame(intervals, columns=Interval._fields)
    return table.astype(dict.fromkeys(_PARTS, "str"))


def overall(intervals: pd.DataFrame) -> pd.DataFrame:
    """The rows that are about no single class, group or term."""
    return intervals[intervals[_PARTS].isna().all(axis=1)]


def intervals_of(evidence: Evidence, *, by_class: bool = True) -> list[Interval]:
    of_classes = [*_class_intervals(evidence), *_group_intervals(evidence)] if by_class else []
    return [*overall_intervals(evidence), *of_classes, *_term_intervals(evidence)]


def overall_intervals(evidence: Evidence) -> Iterator[Interval]:
    chance = {"balanced_accuracy": evidence.on.rows.guessing, "eo_excess": 0.0}
    chance |= dict.fromkeys([*AUC_NAMES, "term_gap"], 0.5)
    for metric, draws in evidence.measures.items():
        if metric not in ("eo", "recall_gap") and not np.isnan(mean := evidence.mean(metric)):
            limits = (-1.0, 1.0) if metric == "eo_excess" else _RATE
            bounds = evidence.spread(metric, draws).interval(mean, limits)
            yield Interval(None, None, None, metric, mean, *bounds, chance.get(metric, np.nan))
    for label, gap in evidence.gaps.items():
        level = float(gap.permuted[1:].mean())
        metric, estimate = str(evidence.on.gap_metric), float(gap.permuted[0])
        yield Interval(label, None, None, metric, estimate, *gap.interval, level)
    if recall := evidence.recall_bounds():
        found = recall["estimate"], recall["low"], recall["high"]
        yield Interval(None, None, None, "recall_gap", *found, 0.0)


def _class_intervals(evidence: Evidence) -> Iterator[Interval]:
    """The chance level of F1 is that of guessing each class as often as it occurs."""
    support = evidence.on.rows.support.sum(0)
    for index, label in enumerate(evidence.on.labels):
        if support[index]:
            found = over_seeds(*evidence.class_f1[..., index].T)
            yield Interval(label, None, None, "f1", *found, support[index] / support.sum())


def _group_intervals(evidence: Evidence) -> Iterator[Interval]:
    """Each group's rates by class, and their mean over the classes that it has, if two or more.

    Their chance level is the rate of all groups together.
    """
    on, trials = evidence.on, trials_of(evidence.on.rows.support[:-1])[..., 0]
    pooled = ratio(np.nansum(evidence.rates.mean(0) * trials, 0), trials.sum(0))
    pooled[0] = 1 - pooled[0]
    for group, name in enumerate(on.groups):
        for kind, metric in enumerate(("tpr", "fpr")):
            rates = evidence.rates[:, group, kind]
            rates = 1 - rates if metric == "tpr" else rates
            worth = evidence.worth[:, group, kind]
            low, high = wilson(rates * worth, worth)
            for index in np.flatnonzero(trials[group, kind]).tolist():
                found = over_seeds(rates[:, index], low[:, index], high[:, index])
                yield Interval(on.labels[index], name, None, metric, *found, pooled[kind, index])
            present = trials[group, kind] > 0
            if metric == "tpr" and present.sum() > 1:
                means = rates[:, present].mean(1)
                below, above = (
                    np.linalg.norm((side - rates)[:, present], axis=1) / present.sum()
                    for side in (low, high)
                )
                found = over_seeds(means, means - below, means + above)
                yield Interval(
                    None, name, None, "balanced_accuracy", *found, pooled[0, present].mean()
                )


def _term_intervals(evidence: Evidence) -> Iterator[Interval]:
    for term, of_term in evidence.terms.items():
        for metric, (aucs, variances) in zip(AUC_NAMES, of_term, strict=True):
            if not np.isnan(aucs[0]):
                found = over_seeds(aucs, aucs - Z * variances**0.5, aucs + Z * variances**0.5)
                yield Interval(None, None, term, metric, *found, 0.5)
