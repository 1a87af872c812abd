"""The `term_auc` table. Mentions are found once for a set, and reused for every run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from biastrace.core.parquet import open_parquet, read_facts, read_parquet
from biastrace.core.runs import RUN_COLUMNS
from biastrace.data.terms import TermMatcher
from biastrace.evaluation.predictions import files_by_set, require_rows, rows_of
from biastrace.stats.classification import Codes, Floats
from biastrace.stats.term_auc import AUC_NAMES, term_aucs


@dataclass(frozen=True)
class Subgroups:
    terms: list[str]
    rows: list[Codes]
    """The places of the rows that mention each term."""

    @classmethod
    def read(cls, mentions: Path, rows: pd.DataFrame) -> Self:
        found, terms = read_parquet(mentions), read_facts(mentions)["terms"]
        places = pd.Index(rows["row_id"]).get_indexer(pd.Index(found["row_id"]))
        return cls(terms, [places[found["term"].eq(term).to_numpy()] for term in terms])

    @classmethod
    def find(cls, texts: Sequence[str], matcher: TermMatcher) -> Self:
        return cls(matcher.terms, [np.flatnonzero(rows) for rows in matcher.mentions(texts).T])


def score_terms(
    predictions: Sequence[Path], mentions: Sequence[Path], positive: str
) -> pd.DataFrame:
    sets, parts = files_by_set(predictions), []
    for mentions_file in mentions:
        files = sets[mentions_file.stem]
        rows = rows_of(files)
        subgroups = Subgroups.read(mentions_file, rows)
        is_positive = rows["label"].eq(positive).to_numpy()
        sizes = [len(subgroup) for subgroup in subgroups.rows]
        about = {"set": mentions_file.stem, "term": subgroups.terms, "rows": sizes}
        for run, path in files.items():
            require_rows(path, read_parquet(path, ["row_id"])["row_id"], rows["row_id"])
            scores = positive_scores(path, positive)
            aucs = term_aucs(scores, positive=is_positive, subgroups=subgroups.rows)
            columns = dict(zip(AUC_NAMES, aucs.T, strict=True))
            parts.append(pd.DataFrame({**run._asdict(), **about, **columns}))
    return pd.concat(parts, ignore_index=True)


def mean_aucs(term_auc: pd.DataFrame) -> pd.DataFrame:
    """Rows for the `metrics` table: each AUC's mean over the terms that have it."""
    keys = [*RUN_COLUMNS, "set"]
    means = term_auc.groupby(keys, sort=False)[list(AUC_NAMES)].mean().reset_index()
    return means.melt(keys, var_name="metric").astype({"metric": "str"})


def positive_scores(path: Path, positive: str) -> Floats:
    labels = read_facts(path)["labels"]
    with open_parquet(path) as file:
        flat = file.read(columns=["probabilities"])[0].combine_chunks().flatten().to_numpy()
    return np.asarray(flat).reshape(-1, len(labels))[:, labels.index(positive)]
