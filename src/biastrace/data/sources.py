"""The raw columns of a study's data, from whichever source it names."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from biastrace.data.fetching import locate, read_options
from biastrace.data.hub import hub_files
from biastrace.data.reading.table import read_columns
from biastrace.data.spelling import match_key
from biastrace.data.splitting import SPLITS
from biastrace.data.synthetic import invent_biographies
from biastrace.errors import UserError, listing, suggest
from biastrace.study.data import Columned, Data, Split
from biastrace.study.sources import FileSource

_SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}


@dataclass(frozen=True)
class RawData:
    columns: pd.DataFrame
    splits: "pd.Series[str] | None"
    """Each row's split, where the source gives it."""
    revision: str | None = None


def wanted_columns(settings: Columned, *more: str | None) -> list[str]:
    names = [settings.text, settings.label, *(settings.group or []), *more]
    return list(dict.fromkeys(name for name in names if name is not None))


def read_files(
    files: Sequence[FileSource],
    columns: Sequence[str],
    downloads: Path,
    optional: Sequence[str] = (),
) -> pd.DataFrame:
    others = [name for name in optional if name not in columns]
    tables = [
        read_columns(locate(file, downloads), columns, optional=others, options=read_options(file))
        for file in files
    ]
    return pd.concat(tables, ignore_index=True)


def read_data(data: Data, downloads: Path) -> RawData:
    columns = wanted_columns(data, data.split.column)
    revision, by_file = None, data.splits is not None
    if data.synthetic:
        parts = {"": invent_biographies(data.synthetic.rows, data.seed)}
    elif data.hub:
        files, revision = hub_files(data.hub, downloads)
        parts = {name: read_columns(file, columns) for name, file in files.items()}
        by_file = len(parts) > 1 and not data.hub.pool
        if by_file and data.split != Split():
            raise UserError(
                f"data.split: {data.hub.id} has splits of its own. Drop `split`, or set "
                "`pool: true` under `hub` to split it anew."
            )
    elif data.splits:
        given = {name: files for name in SPLITS if (files := getattr(data.splits, name))}
        parts = {name: _joined(files, data, columns, downloads) for name, files in given.items()}
    else:
        parts = {"": _joined(data.path or [], data, columns, downloads)}
    table = pd.concat(parts.values(), ignore_index=True)
    for name in columns:
        if name not in table:
            raise UserError(
                f"data: no source has a column {name!r}. {suggest(name, table.columns)}"
            )

    splits = None
    if by_file:
        names = np.repeat(list(parts), [len(part) for part in parts.values()])
        splits = _split_names(pd.Series(names, dtype="str"), "data.hub: the data set")
    elif data.split.column:
        splits = _split_names(table[data.split.column], f"data.split: column {data.split.column!r}")
    return RawData(table, splits, revision)


def _joined(
    files: Sequence[FileSource], data: Data, columns: list[str], downloads: Path
) -> pd.DataFrame:
    """A column comes from the first file that has it. A row without a match gets none."""
    if not data.join:
        return read_files(files, columns, downloads)
    wanted = list(dict.fromkeys([*columns, *(join.key for join in data.join)]))
    table = read_files(files, [data.join[0].key], downloads, optional=wanted)
    for join in data.join:
        if join.key not in table:
            raise UserError(f"data.join: no earlier file has the column {join.key!r}.")
        their_key = join.their_key or join.key
        missing = [name for name in wanted if name not in table]
        other = read_files(join.path, [their_key], downloads, optional=missing)
        other = other[other[their_key].notna()]
        other.index = pd.Index(other[their_key].map(match_key))
        if other.index.has_duplicates:
            repeated = other.index[other.index.duplicated()].unique()
            raise UserError(
                f"data.join: column {their_key!r} of {join.path[0]} repeats "
                f"{listing(repeated, 3)}. Each key must have one row."
            )
        keys = table[join.key].map(match_key, na_action="ignore")
        for name in other.columns.intersection(missing):
            table[name] = keys.map(other[name]).astype("str")
    return table


def _split_names(values: "pd.Series[str]", origin: str) -> "pd.Series[str]":
    names = {value: _SPLIT_NAMES.get(match_key(value)) for value in values.dropna().unique()}
    if unknown := [value for value, name in names.items() if name is None]:
        raise UserError(
            f"{origin} holds {listing(unknown, 5)}. "
            "Splits must be named train, validation (or dev, val) and test."
        )
    return values.map(names).astype("str")
