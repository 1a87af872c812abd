"""From the files of all runs to the evidence that verdicts and intervals are made of."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from biastrace.analyses.ablation.verdict import AblationEvidence, gather_ablations
from biastrace.analyses.removed_heads import AblationPredictions
from biastrace.core.parquet import read_parquet
from biastrace.core.runs import Run
from biastrace.evaluation.arms import Arm, by_arm
from biastrace.evaluation.composition import class_codes, grouped_rows
from biastrace.evaluation.tables.metrics import files_by_set, read_aligned
from biastrace.evaluation.tables.term_auc import Subgroups, positive_scores
from biastrace.evaluation.verdicts.evidence import Evidence, ScoredSet, gather
from biastrace.stats.classification import Floats, defined_mean
from biastrace.stats.term_auc import AUC_NAMES, auc_influence, term_aucs


@dataclass(frozen=True)
class TermEvidence:
    terms: list[str]
    aucs: Floats
    """[seed, term, AUC]"""
    variances: Floats


@dataclass(frozen=True)
class StudyEvidence:
    sets: dict[Arm, list[Evidence]] = field(default_factory=lambda: defaultdict(list))
    validation: dict[Arm, Evidence] = field(default_factory=dict)
    """Apart from the sets that are reported on."""
    terms: dict[tuple[Arm, str], TermEvidence] = field(default_factory=dict)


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
    *,
    labels: list[str],
    positive: str | None,
    untrained: Collection[str],
) -> StudyEvidence:
    found, with_terms = StudyEvidence(), {path.stem: path for path in mentions}
    for name, files in files_by_set(predictions).items():
        rows = read_parquet(next(iter(files.values())), ["row_id", "label", "group"])
        on = scored_set(name, rows, labels, positive)
        subgroups = Subgroups.read(with_terms[name], rows) if name in with_terms else None
        for arm, paths in by_arm(files).items():
            predicted = {
                run.seed: class_codes(read_aligned(path, rows, ["predicted"])["predicted"], labels)
                for run, path in paths.items()
            }
            evidence = gather(on, predicted, fixed=arm.method in untrained)
            if name == "validation":
                found.validation[arm] = evidence
            else:
                found.sets[arm].append(evidence)
            if subgroups:
                scores = [positive_scores(path, str(positive)) for path in paths.values()]
                found.terms[arm, name] = add_terms(evidence, scores, subgroups)
    return found


def add_terms(evidence: Evidence, by_seed: Sequence[Floats], subgroups: Subgroups) -> TermEvidence:
    """Give `evidence` the mean AUCs and 1 minus their mean, and return those of single terms."""
    rows, positive = evidence.on.rows, evidence.on.rows.true == evidence.on.positive
    aucs, variances, draws = [], [], []
    for scores in by_seed:
        aucs.append(term_aucs(scores, positive=positive, subgroups=subgroups.rows))
        variance, least, influence = auc_influence(
            scores, positive=positive, subgroups=subgroups.rows
        )
        variances.append(np.maximum(variance, least))
        draws.append(defined_mean(aucs[-1].T)[:, None] + rows.shifts(influence))
    floors = defined_mean(least.T) / np.maximum(1, np.isfinite(least).sum(0))
    evidence.measures.update(zip(AUC_NAMES, np.stack(draws, 1), strict=True))
    evidence.floors.update(zip(AUC_NAMES, floors, strict=True))
    evidence.measures["term_gap"], evidence.floors["term_gap"] = (
        1 - np.mean(draws, 1),
        floors.mean(),
    )
    return TermEvidence(subgroups.terms, np.array(aucs), np.array(variances))


def read_ablations(files: Mapping[Run, Path], rows: pd.DataFrame) -> dict[Arm, AblationEvidence]:
    if not files:
        return {}
    predictions = AblationPredictions(files, rows)
    return {
        arm: gather_ablations(predictions.rows, map(predictions.read, runs))
        for arm, runs in by_arm(files).items()
        if predictions.rows.has_gap
    }
