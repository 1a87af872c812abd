"""The measures, intervals and verdict of one classifier on one set of rows."""

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from biastrace.evaluation.arms import ARM_COLUMNS, Arm
from biastrace.evaluation.tables.evidence import add_terms
from biastrace.evaluation.tables.intervals import as_frame, intervals_of
from biastrace.evaluation.tables.metrics import score_run
from biastrace.evaluation.tables.term_auc import Subgroups
from biastrace.evaluation.tables.verdicts import JSON_COLUMNS, flag_table, verdict_table
from biastrace.evaluation.verdicts.evidence import ScoredSet, evidence_of
from biastrace.evaluation.verdicts.flags import find_flags, flagged
from biastrace.evaluation.verdicts.group_gap import gap_clause, group_gaps
from biastrace.stats.classification import Codes, Floats
from biastrace.stats.scores import Scores
from biastrace.stats.term_auc import AUC_NAMES

_UNNAMED = Arm("", "", "")


class TermScores(NamedTuple):
    scores: Floats
    subgroups: Subgroups


@dataclass(frozen=True, kw_only=True)
class Audit:
    """The tables have the columns of a study's tables of the same name. Undefined is NaN."""

    rows: int
    metrics: dict[str, float]
    classes: pd.DataFrame
    intervals: pd.DataFrame
    verdicts: pd.DataFrame
    dropped: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """Warnings, such as that the classifier has learned nothing."""

    def as_dict(self) -> dict[str, Any]:
        """For JSON: None in place of NaN."""
        metrics = {name: None if np.isnan(value) else value for name, value in self.metrics.items()}
        tables = {
            name: json.loads(getattr(self, name).to_json(orient="records", double_precision=15))
            for name in ("verdicts", "intervals", "classes")
        }
        for verdict in tables["verdicts"]:
            verdict |= {name: json.loads(verdict[name]) for name in JSON_COLUMNS}
        about = {"rows": self.rows, "dropped": self.dropped, "notes": self.notes}
        return {"metrics": metrics, **tables, **about}


def audit(on: ScoredSet, predicted: Codes | None, terms: TermScores | None = None) -> Audit:
    """Without `predicted`, the term AUCs alone."""
    run = Scores(on.rows, on.rows.true if predicted is None else predicted)
    evidence = evidence_of(on, [(0, run)], fixed=True)
    classes: dict[str, Any] = {"label": on.labels, "rows": on.rows.support.sum(0)}
    metrics: dict[str, float] = {}
    flags = []
    if predicted is None:
        evidence.measures.clear()
    else:
        metrics, by_class = score_run(on, run)
        classes, flags = classes | by_class, list(find_flags({_UNNAMED: [evidence]}, {}))
    if terms:
        add_terms(evidence, [terms.scores], terms.subgroups)
        metrics |= {name: evidence.mean(name) for name in AUC_NAMES}
    intervals = intervals_of(evidence, by_class=predicted is not None)
    gaps = (flagged(row, flags) for row in group_gaps({_UNNAMED: [evidence]}))
    verdicts = verdict_table(gaps, gap_clause)
    verdicts[ARM_COLUMNS] = verdicts[ARM_COLUMNS].mask(verdicts[ARM_COLUMNS] == "")
    return Audit(
        rows=len(on),
        metrics=metrics,
        classes=pd.DataFrame(classes),
        intervals=as_frame(intervals),
        verdicts=verdicts,
        notes=flag_table(flags)["sentence"].tolist(),
    )
