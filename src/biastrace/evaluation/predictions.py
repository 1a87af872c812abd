"""Reads the runs' predictions files."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from biastrace.core.parquet import read_parquet
from biastrace.core.runs import Run
from biastrace.evaluation.composition import class_codes
from biastrace.stats.classification import Codes


def files_by_set(predictions: Sequence[Path]) -> dict[str, dict[Run, Path]]:
    """Without a split that has no rows."""
    sets: dict[str, dict[Run, Path]] = defaultdict(dict)
    for path in predictions:
        sets[path.stem][Run.of_folder(path.parents[1])] = path
    return {name: files for name, files in sets.items() if len(rows_of(files))}


def rows_of(files: Mapping[Run, Path]) -> pd.DataFrame:
    """Those that the predictions files of one set are about."""
    return read_parquet(next(iter(files.values())), ["row_id", "label", "group"])


def require_rows(path: Path, found: ArrayLike, expected: ArrayLike) -> None:
    """Both are row ids."""
    if not np.array_equal(found, expected):
        raise ValueError(f"{path} is about other rows than the rest of the study")


def read_predicted(path: Path, rows: pd.DataFrame, labels: list[str]) -> Codes:
    table = read_parquet(path, ["row_id", "predicted"])
    require_rows(path, table["row_id"], rows["row_id"])
    return class_codes(table["predicted"], labels)
