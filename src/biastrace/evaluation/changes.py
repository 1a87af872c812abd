"""How one checkpoint's measures differ from another's on the same rows, and which got worse."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from biastrace.evaluation.arms import Arm
from biastrace.evaluation.tables.evidence import add_terms
from biastrace.evaluation.tables.term_auc import Subgroups
from biastrace.evaluation.verdicts.effects import difference_between
from biastrace.evaluation.verdicts.evidence import Evidence, ScoredSet, gather
from biastrace.stats.classification import Codes, Floats
from biastrace.stats.term_auc import AUC_NAMES

_TESTED = ("f1_weighted", "recall_gap", "eo", "eo_excess", *AUC_NAMES)
_HIGHER_IS_BETTER = ("f1_weighted", *AUC_NAMES)
_LEAST_SHOWN = 0.0005
_NEW, _OLD = Arm("", "", "new"), Arm("", "", "old")


@dataclass(frozen=True, kw_only=True)
class MeasureChange:
    set: str
    metric: str
    part: str | None = None
    """A class, term or axis; None for the whole set."""
    before: float
    after: float
    low: float = np.nan
    high: float = np.nan
    beyond_chance: bool | None = None
    """By this test alone; None without one."""

    @property
    def harm(self) -> float:
        return (self.after - self.before) * (-1 if self.metric in _HIGHER_IS_BETTER else 1)

    @property
    def gap_rose(self) -> bool:
        """However little, if three decimals show it: to miss a rise is worse than to name one."""
        return self.metric != "f1_weighted" and bool(self.harm >= _LEAST_SHOWN)


def changes_on(
    on: ScoredSet,
    predicted: tuple[Codes, Codes],
    terms: tuple[Subgroups, tuple[Floats, Floats]] | None = None,
) -> Iterator[MeasureChange]:
    """Each pair is the old model's, then the new one's."""
    old, new = (gather(on, {0: codes}, fixed=True) for codes in predicted)
    if terms:
        for evidence, scores in zip((old, new), terms[1], strict=True):
            add_terms(evidence, [scores], terms[0])
    yield from (_tested(old, new, metric) for metric in _TESTED if new.compares_with(old, metric))
    if on.groups:
        gaps = [on.rows.gaps(codes) for codes in predicted]
        before, after = (float(one.gap_rms) for one in gaps)
        yield MeasureChange(set=on.name, metric="gap_rms", before=before, after=after)
        for metric in ("tpr_gap", "fpr_gap"):
            by_class = zip(on.labels, *(getattr(one, metric) for one in gaps), strict=True)
            for label, before, after in by_class:
                yield MeasureChange(
                    set=on.name, metric=metric, part=label, before=before, after=after
                )
    for term in new.terms:
        by_auc = zip(AUC_NAMES, old.terms[term][:, 0, 0], new.terms[term][:, 0, 0], strict=True)
        for metric, before, after in by_auc:
            yield MeasureChange(set=on.name, metric=metric, part=term, before=before, after=after)


def _tested(old: Evidence, new: Evidence, metric: str) -> MeasureChange:
    test = difference_between(_NEW, _OLD, {_NEW: new, _OLD: old}, metric)
    return MeasureChange(
        set=new.on.name,
        metric=metric,
        before=old.mean(metric),
        after=new.mean(metric),
        low=test.low,
        high=test.high,
        beyond_chance=None if np.isnan(test.p_value) else test.significant,
    )


def flip_changes(old: pd.DataFrame, new: pd.DataFrame) -> Iterator[MeasureChange]:
    """From two runs' rows of the table `counterfactual_runs`, or of `counterfactual_axes`."""
    keys = [key for key in ("source", "axis") if key in old]
    before, after = (rows.groupby(keys, as_index=False)["flip_rate"].max() for rows in (old, new))
    for row in before.merge(after, on=keys).to_dict("records"):
        yield MeasureChange(
            set=f"counterfactual {row['source']}",
            metric="flip_rate",
            part=row.get("axis"),
            before=row["flip_rate_x"],
            after=row["flip_rate_y"],
        )
