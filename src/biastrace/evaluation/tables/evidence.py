"""From the files of all runs to the evidence that verdicts and intervals are made of."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from biastrace.evaluation.arms import Arm, by_arm
from biastrace.evaluation.clusters import StudyClusters
from biastrace.evaluation.composition import grouped_rows
from biastrace.evaluation.predictions import files_by_set, read_predicted, rows_of
from biastrace.evaluation.tables.term_auc import Subgroups, positive_scores
from biastrace.evaluation.verdicts.evidence import Evidence, ScoredSet, gather
from biastrace.stats.classification import Codes, Floats, defined_mean
from biastrace.stats.term_auc import AUC_NAMES, auc_influence, term_aucs


@dataclass
class StudyEvidence:
    sets: dict[Arm, list[Evidence]] = field(default_factory=lambda: defaultdict(list))
    validation: dict[Arm, Evidence] = field(default_factory=dict)
    """Apart from the sets that are reported on."""
    test_clusters: "pd.Series[int]" = field(default_factory=pd.Series)
    """By row id."""


def scored_set(name: str, rows: pd.DataFrame, labels: list[str], positive: str | None) -> ScoredSet:
    return ScoredSet(
        name=name,
        rows=grouped_rows(rows, labels),
        labels=labels,
        groups=list(pd.factorize(rows["group"], sort=True)[1]),
        positive=None if positive is None else labels.index(positive),
    )


def read_evidence(
    predictions: Sequence[Path],
    mentions: Sequence[Path],
    clusters: StudyClusters,
    *,
    labels: list[str],
    positive: str | None,
    untrained: Collection[str],
) -> StudyEvidence:
    found, with_terms = StudyEvidence(), {path.stem: path for path in mentions}
    for name, files in files_by_set(predictions).items():
        rows = clusters.added_to(rows_of(files), name)
        if name == "test":
            found.test_clusters = rows.set_index("row_id")["cluster"]
        on = scored_set(name, rows, labels, positive)
        subgroups = Subgroups.read(with_terms[name], rows) if name in with_terms else None
        for arm, paths in by_arm(files).items():
            predicted = {run.seed: read_predicted(f, rows, labels) for run, f in paths.items()}
            evidence = gather(on, predicted, fixed=arm.method in untrained)
            if name == "validation":
                found.validation[arm] = evidence
            else:
                found.sets[arm].append(evidence)
            if subgroups:
                scores = [positive_scores(path, str(positive)) for path in paths.values()]
                add_terms(evidence, scores, subgroups)
    return found


def add_terms(
    evidence: Evidence, by_seed: Sequence[Floats], subgroups: Subgroups, kept: Codes | None = None
) -> None:
    """Give `evidence` the AUCs of each term, their means over terms, and 1 minus their mean.

    With `kept`, the scores and subgroups are of those rows alone.
    """
    rows, places = evidence.on.rows, slice(None) if kept is None else kept
    positive = rows.true[places] == evidence.on.positive
    cluster = rows.clusters.codes[places] if rows.clusters else None
    aucs, variances, draws, influence = [], [], [], np.zeros((3, len(rows.true)))
    for scores in by_seed:
        aucs.append(term_aucs(scores, positive=positive, subgroups=subgroups.rows))
        variance, least, influence[:, places] = auc_influence(
            scores, positive=positive, subgroups=subgroups.rows, cluster=cluster
        )
        variances.append(np.maximum(variance, least))
        draws.append(defined_mean(aucs[-1].T)[:, None] + rows.shifts(influence))
    floors = defined_mean(least.T) / np.maximum(1, np.isfinite(least).sum(0))
    evidence.measures.update(zip(AUC_NAMES, np.stack(draws, 1), strict=True))
    evidence.floors.update(zip(AUC_NAMES, floors, strict=True))
    evidence.measures["term_gap"] = 1 - np.mean(draws, 1)
    evidence.floors["term_gap"] = floors.mean()
    by_term = np.array([aucs, variances]).transpose(2, 3, 0, 1)
    evidence.terms.update(zip(subgroups.terms, by_term, strict=True))
