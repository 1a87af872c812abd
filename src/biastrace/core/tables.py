"""Summary tables on disk: Parquet for programs, CSV for spreadsheets."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from biastrace.core.files import atomic
from biastrace.core.parquet import read_facts, read_parquet, write_parquet

_FORMULA_START = r"^(?![+-]\d+(?:\.\d+)?$)(?=[=+\-@\t\r])"


def write_table(table: pd.DataFrame, parquet: Path, *, rows_file: Path) -> None:
    """Write `parquet` and a CSV beside it. `rows_file` says whether the data is synthetic."""
    write_parquet(table, parquet, {"synthetic": read_facts(rows_file)["synthetic"]})
    write_csv(table, parquet.with_suffix(".csv"))


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """A text that a spreadsheet would run as a formula gets a leading apostrophe."""
    texts = {
        str(name): column.astype("str").str.replace(_FORMULA_START, "'", regex=True)
        for name, column in table.items()
        if not pd.api.types.is_numeric_dtype(column)
    }
    with atomic(path) as scratch:
        table.assign(**texts).to_csv(scratch, index=False, lineterminator="\n")


def write_parts(tables: Mapping[str, pd.DataFrame], folder: Path) -> None:
    with atomic(folder) as scratch:
        for name, table in tables.items():
            write_parquet(table, scratch / f"{name}.parquet")


def read_tables(files: Iterable[Path]) -> dict[str, pd.DataFrame]:
    return {file.stem: read_parquet(file) for file in files}


def stack(parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Empty parts have no say in the column types."""
    frames = list(parts)
    return pd.concat([part for part in frames if len(part)] or frames, ignore_index=True)
