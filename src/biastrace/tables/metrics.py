"""The `metrics` and `classes` tables, read from one predictions file at a time."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from biastrace.parquet import read_parquet
from biastrace.runs import RUN_COLUMNS, Run
from biastrace.stats.classification import accuracy_measures, class_f1, confusion, defined_mean
from biastrace.tables.composition import class_codes, class_composition, grouped_rows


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
        true, grouped = class_codes(rows["label"], labels), grouped_rows(rows, labels)
        for run, path in files.items():
            predicted = class_codes(read_aligned(path, rows, ["predicted"])["predicted"], labels)
            counts = confusion(true=true, predicted=predicted, classes=len(labels))
            values = accuracy_measures(counts, None if positive is None else labels.index(positive))
            gaps, chance = grouped.gaps(predicted), grouped.chance_gaps(predicted)
            if rows["group"].notna().any():
                values["eo"] = gaps.mean_eo
                values["eo_chance"] = chance.mean_eo.mean()
                values["eo_excess"] = values["eo"] - values["eo_chance"]
                values["gap_rms"] = gaps.gap_rms
            metrics += [(*run, set_name, name, float(value)) for name, value in values.items()]
            by_class = {
                "label": labels,
                "rows": counts.sum(1),
                "share": composition["share"].to_numpy(),
                "ratio": composition["ratio"].to_numpy(),
                "f1": class_f1(counts),
                "tpr_gap": gaps.tpr_gap,
                "fpr_gap": gaps.fpr_gap,
                "eo": gaps.eo,
                "eo_chance": defined_mean(chance.eo.T),
            }
            classes.append(pd.DataFrame({**run._asdict(), "set": set_name, **by_class}))
    return {
        "metrics": pd.DataFrame(metrics, columns=[*RUN_COLUMNS, "set", "metric", "value"]),
        "classes": pd.concat(classes, ignore_index=True),
    }
