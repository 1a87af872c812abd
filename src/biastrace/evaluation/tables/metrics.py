"""The `metrics` and `classes` tables, read from one predictions file at a time."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from biastrace.core.runs import RUN_COLUMNS
from biastrace.evaluation.clusters import StudyClusters
from biastrace.evaluation.composition import class_composition
from biastrace.evaluation.predictions import files_by_set, read_predicted, rows_of
from biastrace.evaluation.tables.evidence import scored_set
from biastrace.evaluation.verdicts.evidence import ScoredSet
from biastrace.stats.classification import Floats, defined_mean
from biastrace.stats.proportions import class_f1_with_interval
from biastrace.stats.scores import Scores

_GAPS = ("eo", "tpr_gap", "fpr_gap")


def score_runs(
    predictions: Sequence[Path],
    all_rows: pd.DataFrame,
    positive: str | None,
    clusters: StudyClusters,
) -> dict[str, pd.DataFrame]:
    composition = class_composition(all_rows)
    labels = list(composition.index)
    metrics, classes = [], []
    for name, files in files_by_set(predictions).items():
        rows = rows_of(files)
        on = scored_set(name, clusters.added_to(rows, name), labels, positive)
        about = {"set": name, "label": labels, "rows": on.rows.support.sum(0)}
        about |= {column: composition[column].to_numpy() for column in ("share", "ratio")}
        for run, path in files.items():
            values, by_class = score_run(on, Scores(on.rows, read_predicted(path, rows, labels)))
            metrics += [(*run, name, metric, value) for metric, value in values.items()]
            classes.append(pd.DataFrame({**run._asdict(), **about, **by_class}))
    return {
        "metrics": pd.DataFrame(metrics, columns=[*RUN_COLUMNS, "set", "metric", "value"]),
        "classes": pd.concat(classes, ignore_index=True),
    }


def score_run(on: ScoredSet, run: Scores) -> tuple[dict[str, float], dict[str, Floats]]:
    """One run's metrics, and its columns by class, whose intervals cover the rows."""
    rows = on.rows
    observed, gaps = rows.observed(run.predicted), rows.gaps(run.predicted)
    measures = rows.measures_of(observed, on.positive)
    values = {name: float(draws[0]) for name, draws in measures.items()}
    f1, f1_low, f1_high = class_f1_with_interval(rows, run.resampled if rows.clusters else observed)
    undefined = np.full(rows.classes, np.nan)
    by_class = {"f1": f1, "tpr_gap": gaps.tpr_gap, "fpr_gap": gaps.fpr_gap, "eo": gaps.eo}
    by_class |= dict.fromkeys([f"{name}_chance" for name in _GAPS], undefined)
    by_class |= {"f1_low": f1_low, "f1_high": f1_high}
    by_class |= {f"{name}_{end}": undefined for name in _GAPS for end in ("low", "high")}
    if on.groups:
        chance = rows.gaps_of(run.permuted[..., 1:])
        eo, level = float(gaps.mean_eo), float(chance.mean_eo.mean())
        values |= {"eo": eo, "eo_chance": level, "eo_excess": eo - level}
        values["gap_rms"] = float(gaps.gap_rms)
        values["recall_gap"] = run.recall_gap.estimate if run.recall_gap else np.nan
        for name in _GAPS:
            by_class[f"{name}_chance"] = defined_mean(getattr(chance, name).T)
            by_class[f"{name}_low"], by_class[f"{name}_high"] = run.noise[name].bounds()
    return values, by_class
