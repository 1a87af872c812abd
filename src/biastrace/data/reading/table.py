"""Read named columns from a table in any supported format."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from biastrace.core.errors import UserError
from biastrace.data.reading.columns import WantedColumns
from biastrace.data.reading.decoding import as_utf8
from biastrace.data.reading.delimited import read_delimited
from biastrace.data.reading.json_records import is_json, read_json
from biastrace.data.reading.options import DETECT_ALL, ReadOptions
from biastrace.data.reading.parquet import is_parquet, read_parquet
from biastrace.data.reading.source import Source, is_workbook, load_source
from biastrace.data.reading.workbook import read_workbook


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
    wanted = WantedColumns(tuple(required), tuple(optional))
    return read_source(load_source(path, options.member), wanted, options)


def read_source(source: Source, wanted: WantedColumns, options: ReadOptions) -> pd.DataFrame:
    frame = _read_any_format(source, wanted, options)
    if len(frame) == 0:
        raise UserError(f"{source.name} has no rows of data. Check the path, or export it again.")
    return frame


def _read_any_format(source: Source, wanted: WantedColumns, options: ReadOptions) -> pd.DataFrame:
    if is_workbook(source):
        return read_workbook(source, wanted, options)
    if options.sheet is not None:
        raise UserError(f"{source.name} is not an xlsx workbook. Remove `sheet: {options.sheet}`.")
    if is_parquet(source):
        _require_header(source, options, "Parquet")
        return read_parquet(source, wanted)
    text = as_utf8(source, options.encoding)
    if options.delimiter is None and is_json(text):
        _require_header(source, options, "JSON")
        return read_json(text, wanted)
    return read_delimited(text, wanted, options)


def _require_header(source: Source, options: ReadOptions, format_name: str) -> None:
    if not options.header:
        raise UserError(
            f"{source.name} is {format_name}, which names its columns. Remove `header: false`."
        )
