"""Tables made from the records of jobs and data: cost, choices, and data statistics."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from biastrace.core.files import read_json
from biastrace.core.parquet import read_facts, read_parquet
from biastrace.core.runs import RUN_COLUMNS, Run
from biastrace.data.splitting import SPLITS, rows_seen
from biastrace.settings.cost import Cost


def cost_table(provenance: Sequence[Path], benchmarks: Sequence[Path], cost: Cost) -> pd.DataFrame:
    """Hours of the training and prediction jobs, with estimates of their energy and CO₂.

    A benchmark file is `<rule>/<model>/<variant>/<method>/seed<k>[/<set>].tsv`.
    """
    seconds: dict[tuple[Run, bool], float] = defaultdict(float)
    for path in benchmarks:
        folder = path.with_suffix("")
        if path.parents[4].name == "predict_test_set":
            folder = path.parent
        is_training = folder.parents[3].name == "train"
        taken = pd.read_csv(path, sep="\t")["s"].mean() if path.exists() else np.nan
        seconds[Run.of_folder(folder), is_training] += taken
    records = []
    for path in provenance:
        run = Run.of_folder(path.parent)
        # The benchmark of a resumed run covers its last attempt alone.
        training = np.fmax(seconds[run, True], read_json(path)["training_seconds"])
        records.append((run.model, run.method, 1, training / 3600, seconds[run, False] / 3600))
    columns = ["model", "method", "runs", "training_hours", "prediction_hours"]
    table = (
        pd.DataFrame(records, columns=columns).groupby(columns[:2], sort=False).sum(skipna=False)
    )
    table["hours"] = table["training_hours"] + table["prediction_hours"]
    table["estimated_kwh"] = table["hours"] * cost.kilowatts
    table["estimated_co2_kg"] = table["estimated_kwh"] * cost.kg_per_kwh
    return table.reset_index()


def grid_table(provenance: Sequence[Path]) -> pd.DataFrame:
    outcome = ["metric", "score", "chosen"]
    records = [
        (*Run.of_folder(path.parent), json.dumps(point["settings"]), *map(point.get, outcome))
        for path in provenance
        for point in read_json(path).get("grid", [])
    ]
    return pd.DataFrame(records, columns=[*RUN_COLUMNS, "settings", *outcome])


def repair_table(provenance: Sequence[Path]) -> pd.DataFrame:
    """Of those that choose their edit."""
    chosen = ["base", "changed", "choice", "objective"]
    measured = ["f1_before", "f1_after", "gap_before", "gap_after"]
    records = []
    for path in provenance:
        if "validation" in (repair := read_json(path).get("repair", {})):
            values = *map(repair.get, chosen), *map(repair["validation"].get, measured)
            records.append((*Run.of_folder(path.parent), *values))
    return pd.DataFrame(records, columns=[*RUN_COLUMNS, *chosen, *measured])


def data_statistics(
    rows_file: Path, test_sets: Sequence[Path], mentions: Sequence[Path], positive: str | None
) -> pd.DataFrame:
    """Attanasio et al. 2022, Table 1."""
    rows = read_parquet(rows_file, ["label", "split", *["text"] * bool(test_sets)])
    seen = {p.stem: rows_seen(read_parquet(p, ["text"])["text"], rows) for p in test_sets}
    labels = {name: rows.loc[rows["split"] == name, "label"] for name in SPLITS}
    labels |= {path.stem: read_parquet(path, ["label"])["label"] for path in test_sets}
    terms = {path.stem: len(read_facts(path)["terms"]) for path in mentions}
    return pd.DataFrame(
        {
            "set": list(labels),
            "rows": [len(one) for one in labels.values()],
            "positive_share": [
                np.nan if positive is None else one.eq(positive).mean() for one in labels.values()
            ],
            "terms": pd.array([terms.get(name) for name in labels], dtype="Int64"),
            **{
                f"in_{split}": pd.array([seen.get(name, {}).get(split) for name in labels], "Int64")
                for split in SPLITS[:2]
            },
        }
    )
