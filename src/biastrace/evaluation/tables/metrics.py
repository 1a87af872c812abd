"""The `metrics` and `classes` tables, read from one predictions file at a time."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from biastrace.core.parquet import read_parquet
from biastrace.core.runs import RUN_COLUMNS, Run
from biastrace.evaluation.composition import class_codes, class_composition, grouped_rows
from biastrace.stats.classification import Codes, Floats, defined_mean
from biastrace.stats.fairness import GroupedRows
from biastrace.stats.gap_interval import gap_noise
from biastrace.stats.proportions import f1_with_interval

_GAPS = ("eo", "tpr_gap", "fpr_gap")


def files_by_set(predictions: Sequence[Path]) -> dict[str, dict[Run, Path]]:
    sets: dict[str, dict[Run, Path]] = defaultdict(dict)
    for path in predictions:
        sets[path.stem][Run.of_folder(path.parents[1])] = path
    return sets


def read_aligned(path: Path, rows: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Columns of a predictions file that must be about exactly these rows."""
    table = read_parquet(path, ["row_id", *columns])
    if not np.array_equal(table["row_id"], rows["row_id"]):
        raise ValueError(f"{path} is about other rows than the rest of the study")
    return table


def score_runs(
    predictions: Sequence[Path], all_rows: pd.DataFrame, positive: str | None
) -> dict[str, pd.DataFrame]:
    composition = class_composition(all_rows)
    labels = list(composition.index)
    metrics, classes = [], []
    for set_name, files in files_by_set(predictions).items():
        rows = read_parquet(next(iter(files.values())), ["row_id", "label", "group"])
        grouped = grouped_rows(rows, labels)
        for run, path in files.items():
            predicted = class_codes(read_aligned(path, rows, ["predicted"])["predicted"], labels)
            values, by_class = score_predictions(
                grouped,
                predicted,
                positive=None if positive is None else labels.index(positive),
                has_groups=bool(rows["group"].notna().any()),
            )
            metrics += [(*run, set_name, name, value) for name, value in values.items()]
            about = {"label": labels, "rows": grouped.support.sum(0)}
            about |= {name: composition[name].to_numpy() for name in ("share", "ratio")}
            classes.append(pd.DataFrame({**run._asdict(), "set": set_name, **about, **by_class}))
    return {
        "metrics": pd.DataFrame(metrics, columns=[*RUN_COLUMNS, "set", "metric", "value"]),
        "classes": pd.concat(classes, ignore_index=True),
    }


def score_predictions(
    rows: GroupedRows, predicted: Codes, *, positive: int | None, has_groups: bool
) -> tuple[dict[str, float], dict[str, Floats]]:
    """One run's metrics, and its columns by class, whose intervals cover the rows."""
    observed, gaps = rows.observed(predicted), rows.gaps(predicted)
    values = {name: float(own[0]) for name, own in rows.measures_of(observed, positive).items()}
    f1, f1_low, f1_high = f1_with_interval(**rows.totals_of(observed))[:, 0]
    undefined = np.full(rows.classes, np.nan)
    by_class = {"f1": f1, "tpr_gap": gaps.tpr_gap, "fpr_gap": gaps.fpr_gap, "eo": gaps.eo}
    by_class |= dict.fromkeys([f"{name}_chance" for name in _GAPS], undefined)
    by_class |= {"f1_low": f1_low, "f1_high": f1_high}
    by_class |= dict.fromkeys(
        [f"{name}_{end}" for name in _GAPS for end in ("low", "high")], undefined
    )
    if has_groups:
        chance, noise = rows.chance_gaps(predicted), gap_noise(rows, rows.resampled(predicted))
        eo, level = float(gaps.mean_eo), float(chance.mean_eo.mean())
        values |= {"eo": eo, "eo_chance": level, "eo_excess": eo - level}
        values["gap_rms"] = float(gaps.gap_rms)
        for name in _GAPS:
            by_class[f"{name}_chance"] = defined_mean(getattr(chance, name).T)
            by_class[f"{name}_low"], by_class[f"{name}_high"] = noise[name].bounds()
    return values, by_class
