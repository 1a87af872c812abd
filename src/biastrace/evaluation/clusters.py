"""Which rows are not independent: those with the same text, or the same value in a named column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from biastrace.core.parquet import read_rows
from biastrace.stats.classification import Codes
from biastrace.stats.clusters import joined


def codes_of(values: pd.Series) -> Codes:
    """A row without a value stands alone."""
    codes = pd.factorize(values)[0]
    return np.where(codes < 0, len(codes) + np.arange(len(codes)), codes)


def cluster_codes(*links: Codes) -> Codes | None:
    """None if every row stands alone."""
    repeating = [codes for codes in links if np.bincount(codes).max() > 1]
    if len(repeating) > 1:
        return joined(*repeating)
    return next(iter(repeating), None)


@dataclass(frozen=True)
class StudyClusters:
    """The files that say so for a study. In `named`, the set `test` stands for all splits."""

    rows: Path
    test_sets: Mapping[str, Path]
    named: Mapping[str, Path]

    @classmethod
    def of(cls, rows: Path, test_sets: Sequence[Path], named: Sequence[Path]) -> Self:
        return cls(rows, *({path.stem: path for path in paths} for paths in (test_sets, named)))

    def added_to(self, rows: pd.DataFrame, name: str) -> pd.DataFrame:
        """`rows`, which are of the set `name`, with a column `cluster`."""
        ids = rows["row_id"].to_numpy()
        links = [read_rows(self.test_sets.get(name, self.rows), ["text"], ids)["text"]]
        if path := self.named.get(name if name in self.test_sets else "test"):
            links.append(read_rows(path, ["cluster"], ids)["cluster"])
        codes = cluster_codes(*map(codes_of, links))
        return rows.assign(cluster=np.arange(len(rows)) if codes is None else codes)
