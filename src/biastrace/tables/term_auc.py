"""The `term_auc` table. Mentions are found once for a set, and reused for every run."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from biastrace.parquet import open_parquet, read_facts, read_parquet
from biastrace.runs import RUN_COLUMNS
from biastrace.stats.classification import Floats
from biastrace.stats.term_auc import AUC_NAMES, term_aucs
from biastrace.tables.metrics import files_by_set, read_aligned


def score_terms(
    predictions: Sequence[Path], mentions: Sequence[Path], positive: str
) -> pd.DataFrame:
    sets, parts = files_by_set(predictions), []
    for mentions_file in mentions:
        files = sets[mentions_file.stem]
        rows = read_parquet(next(iter(files.values())), ["row_id", "label"])
        found, terms = read_parquet(mentions_file), read_facts(mentions_file)["terms"]
        places = pd.Index(rows["row_id"]).get_indexer(pd.Index(found["row_id"]))
        subgroups = [places[found["term"].eq(term).to_numpy()] for term in terms]
        is_positive = rows["label"].eq(positive).to_numpy()
        for run, path in files.items():
            read_aligned(path, rows, [])
            aucs = term_aucs(_scores(path, positive), positive=is_positive, subgroups=subgroups)
            columns = {
                "set": mentions_file.stem,
                "term": terms,
                "rows": [len(subgroup) for subgroup in subgroups],
                **dict(zip(AUC_NAMES, aucs.T, strict=True)),
            }
            parts.append(pd.DataFrame({**run._asdict(), **columns}))
    return pd.concat(parts, ignore_index=True)


def mean_aucs(term_auc: pd.DataFrame) -> pd.DataFrame:
    """Rows for the `metrics` table: each AUC's mean over the terms that have it."""
    keys = [*RUN_COLUMNS, "set"]
    means = term_auc.groupby(keys, sort=False)[list(AUC_NAMES)].mean().reset_index()
    return means.melt(keys, var_name="metric").astype({"metric": "str"})


def _scores(path: Path, positive: str) -> Floats:
    labels = read_facts(path)["labels"]
    with open_parquet(path) as file:
        flat = file.read(columns=["probabilities"])[0].combine_chunks().flatten().to_numpy()
    return np.asarray(flat).reshape(-1, len(labels))[:, labels.index(positive)]
