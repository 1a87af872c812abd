"""Read a table in any supported format: the columns that a caller names, or all of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from biastrace.core.errors import UserError
from biastrace.data.reading.cells import UnreadableColumn
from biastrace.data.reading.columns import WantedColumns, name_key
from biastrace.data.reading.decoding import as_utf8
from biastrace.data.reading.delimited import first_delimited_rows, read_delimited
from biastrace.data.reading.header import is_data, numbered_columns
from biastrace.data.reading.json_records import is_json, json_records, read_records, record_keys
from biastrace.data.reading.options import DETECT_ALL, ReadOptions
from biastrace.data.reading.parquet import is_parquet, parquet_names, read_parquet
from biastrace.data.reading.source import Source, is_workbook, load_source
from biastrace.data.reading.workbook import first_sheet_rows, read_workbook


@dataclass(frozen=True)
class Survey:
    table: pd.DataFrame
    options: ReadOptions
    """With `header` as it was found."""
    unreadable: dict[str, str]
    """Why each column that is not in `table` could not be read."""


def read_columns(
    path: Path,
    required: Sequence[str],
    *,
    optional: Sequence[str] = (),
    options: ReadOptions = DETECT_ALL,
) -> pd.DataFrame:
    """One column of dtype "str" for each required name, and each optional name in the file.

    Names match whatever their case and outer spaces, and come back as the caller spelled them.
    Blank cells and nulls are missing, while texts such as "NA" stay. Rows that are empty in every
    column of the file are skipped. A file that is ambiguous or has no rows raises `UserError`.
    """
    return _read(load_source(path, options), WantedColumns(tuple(required), tuple(optional)))


def survey_table(
    path: Path, options: ReadOptions, *, likely_names: Sequence[str], has_header: bool | None
) -> Survey:
    """All named columns. `likely_names` help to tell a header from titles and from data."""
    source = load_source(path, replace(options, header=has_header is not False))
    likely = WantedColumns((), tuple(likely_names))
    if is_parquet(source):
        return _read_all(source, parquet_names(source))
    if is_workbook(source):
        rows = first_sheet_rows(source, likely)
    elif is_json(text := as_utf8(source)):
        return _read_all(source, record_keys(json_records(text)))
    else:
        rows = first_delimited_rows(text, likely)
    header, *below = rows or [[]]
    if has_header or (has_header is None and not is_data(header, below, likely)):
        return _read_all(source, header)
    headerless = replace(source, options=replace(options, header=False))
    return _read_all(headerless, numbered_columns(len(header)))


def _read_all(source: Source, header: Sequence[str]) -> Survey:
    names = list(dict.fromkeys(name.strip() for name in header if name.strip()))
    counts = Counter(map(name_key, names))
    unreadable = {
        name: f"{source.name} has several columns named {name!r}. Rename or remove all but one."
        for name in names
        if counts[name_key(name)] > 1
    }
    while readable := tuple(name for name in names if name not in unreadable):
        try:
            return Survey(_read(source, WantedColumns(readable)), source.options, unreadable)
        except UnreadableColumn as error:
            if error.column not in readable:
                raise
            unreadable[error.column] = str(error)
    raise UserError(next(iter(unreadable.values()), f"{source.name} has no rows of data."))


def _read(source: Source, wanted: WantedColumns) -> pd.DataFrame:
    if is_workbook(source):
        return read_workbook(source, wanted)
    if (sheet := source.options.sheet) is not None:
        raise UserError(f"{source.name} is not an xlsx workbook. Remove `sheet: {sheet}`.")
    if is_parquet(source):
        _require_header(source, "Parquet")
        return read_parquet(source, wanted)
    if is_json(text := as_utf8(source)):
        _require_header(source, "JSON")
        return read_records(json_records(text), wanted, text.name)
    return read_delimited(text, wanted)


def _require_header(source: Source, format_name: str) -> None:
    if not source.options.header:
        raise UserError(
            f"{source.name} is {format_name}, which names its columns. Remove `header: false`."
        )
