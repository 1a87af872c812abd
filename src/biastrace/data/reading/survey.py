"""Read a table whose columns are not known yet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from biastrace.core.errors import UserError
from biastrace.data.reading.cells import UnreadableColumn
from biastrace.data.reading.columns import WantedColumns, name_key
from biastrace.data.reading.decoding import as_utf8
from biastrace.data.reading.delimited import first_delimited_rows
from biastrace.data.reading.header import numbered_columns
from biastrace.data.reading.json_records import is_json, json_keys
from biastrace.data.reading.options import ReadOptions
from biastrace.data.reading.parquet import is_parquet, parquet_names
from biastrace.data.reading.source import Source, is_workbook, load_source
from biastrace.data.reading.table import read_source
from biastrace.data.reading.workbook import first_sheet_rows

_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


@dataclass(frozen=True)
class Survey:
    table: pd.DataFrame
    options: ReadOptions
    """With `header` as it was found."""
    unreadable: dict[str, str]
    """Why each column that is not in `table` could not be read."""


def survey_table(
    path: Path, options: ReadOptions, *, likely_names: Sequence[str], has_header: bool | None
) -> Survey:
    """All named columns. `likely_names` help to tell a header from titles and from data."""
    options = replace(options, header=has_header is not False)
    source = load_source(path, options.member)
    likely = WantedColumns((), tuple(likely_names))
    if is_parquet(source):
        return _read_all(source, parquet_names(source), options)
    if is_workbook(source):
        header, *rows = first_sheet_rows(source, likely, options)
    else:
        text = as_utf8(source, options.encoding)
        if options.delimiter is None and is_json(text):
            return _read_all(source, json_keys(text), options)
        header, *rows = first_delimited_rows(text, likely, options)
    columns = [[row[index] for row in rows if index < len(row)] for index in range(len(header))]
    if has_header or (has_header is None and not _is_data(header, columns, likely)):
        return _read_all(source, header, options)
    return _read_all(source, numbered_columns(len(header)), replace(options, header=False))


def _is_data(first_row: list[str], columns: list[list[str]], likely: WantedColumns) -> bool:
    """A name is unlike the values below it, while a label recurs and a number heads numbers."""
    cells = [name_key(cell) for cell in first_row]
    if len(cells) > 1 and [cell for cell in cells if cell] in (
        [str(number) for number in range(len(cells) - skipped)] for skipped in (0, 1)
    ):
        return False  # pandas' names for unnamed columns, perhaps behind its index.
    like_values, unlike_values = [], []
    for cell, column in zip(cells, columns, strict=True):
        values = {name_key(value) for value in column} - {""}
        are_numbers = bool(values) and all(map(_NUMBER.fullmatch, values))
        if cell in values or (are_numbers and _NUMBER.fullmatch(cell)):
            like_values.append(cell)
        elif cell and (are_numbers or likely.count_in([cell])):
            unlike_values.append(cell)
    if like_values or unlike_values:
        return not unlike_values
    # Only a rare label is left to go by, or a text where a name would be.
    return any(len(cell.split()) > 6 and not cell.endswith("?") for cell in cells)


def _read_all(source: Source, header: Sequence[str], options: ReadOptions) -> Survey:
    counts = Counter(map(name_key, header))
    names = [name.strip() for name in header if name.strip()]
    unreadable = {
        name: f"{source.name} has several columns named {name!r}. Rename or remove all but one."
        for name in names
        if counts[name_key(name)] > 1
    }
    while readable := tuple(name for name in names if name not in unreadable):
        try:
            table = read_source(source, WantedColumns(readable, ()), options)
        except UnreadableColumn as error:
            if error.column not in readable:
                raise
            unreadable[error.column] = str(error)
        else:
            return Survey(table, options, unreadable)
    raise UserError(next(iter(unreadable.values()), f"{source.name} has no rows of data."))
