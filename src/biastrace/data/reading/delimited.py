"""Read CSV and TSV."""

import csv
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice

import pandas as pd

from biastrace.core import limits
from biastrace.core.errors import UserError
from biastrace.data.reading.cells import text_frame
from biastrace.data.reading.columns import WantedColumns
from biastrace.data.reading.header import (
    HEADER_ADVICE,
    NO_HEADER_ADVICE,
    ROWS_PREVIEWED,
    Row,
    is_blank,
    numbered_columns,
    refuse_repeated_header,
)
from biastrace.data.reading.layout import Layout, detect_layout
from biastrace.data.reading.options import ReadOptions
from biastrace.data.reading.quoting import first_uneven_line, quotes_are_text
from biastrace.data.reading.row_checks import QUOTE_REMEDY, FieldCounts, SwallowedRows
from biastrace.data.reading.source import Source


def read_delimited(text: Source, wanted: WantedColumns, options: ReadOptions) -> pd.DataFrame:
    with _field_size_limit(limits.MAX_FIELD_CHARACTERS):
        layout = detect_layout(text, wanted, options)
        rows = _parse(text, layout, has_header=options.header)
        _, first_cells = next(rows, (0, []))
        if options.header:
            header, advice = first_cells, HEADER_ADVICE
        else:
            header, advice = numbered_columns(len(first_cells)), NO_HEADER_ADVICE
            rows = chain([(layout.first_line, first_cells)], rows)
        if len(header) == 1:
            advice = "If its columns are separated by another character, set `delimiter`."
        wanted.require(header, text.name, advice)
        positions = wanted.positions(header, text.name)
        checked = _checked(rows, header, text.name, layout.delimiter)
        indices = list(positions.values())
        return text_frame(list(positions), ([cells[i] for i in indices] for cells in checked))


def first_delimited_rows(
    text: Source, wanted: WantedColumns, options: ReadOptions
) -> list[list[str]]:
    """The first rows below any titles."""
    with _field_size_limit(limits.MAX_FIELD_CHARACTERS):
        layout = detect_layout(text, wanted, options)
        rows = _parse(text, layout, has_header=options.header)
        return [cells for _, cells in islice(rows, ROWS_PREVIEWED)] or [[]]


@contextmanager
def _field_size_limit(characters: int) -> Iterator[None]:
    """The csv module has one limit for the whole process."""
    previous = csv.field_size_limit(characters)
    try:
        yield
    finally:
        csv.field_size_limit(previous)


def _parse(text: Source, layout: Layout, *, has_header: bool) -> Iterator[Row]:
    is_unquoted = quotes_are_text(text, layout, has_header=has_header)
    reader = csv.reader(
        layout.lines(text),
        delimiter=layout.delimiter,
        quoting=csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL,
        skipinitialspace=has_header and layout.has_space_after_delimiter,
        strict=True,
    )
    swallowed = SwallowedRows(len(layout.first_cells), text.name, layout.delimiter)
    line = layout.first_line
    try:
        for cells in reader:
            next_line = layout.first_line + reader.line_num
            if not is_blank(cells):
                swallowed.add(line, cells, spans_lines=next_line > line + 1)
                yield line, cells
            line = next_line
    except csv.Error as error:
        raise UserError(f"{text.name}, line {line}: {_explain(error, text, layout)}") from error
    swallowed.finish()


def _explain(error: csv.Error, text: Source, layout: Layout) -> str:
    if "field limit" in str(error):
        return (
            f"a field is longer than {limits.MAX_FIELD_CHARACTERS:,} characters, which is the "
            "limit. Shorten it, or close the quote that opens it."
        )
    explanation = f"a field starts with a quote but does not end with one. {QUOTE_REMEDY}"
    if layout.delimiter == "\t" and (uneven_line := first_uneven_line(text, layout)):
        explanation += (
            f" If the file uses no quoting, correct the number of fields on line {uneven_line}."
        )
    return explanation


def _checked(
    rows: Iterator[Row], header: list[str], file_name: str, delimiter: str
) -> Iterator[list[str]]:
    field_counts = FieldCounts(header, file_name, delimiter)
    for line, cells in rows:
        if cells == header:
            refuse_repeated_header(header, f"{file_name}, line {line}")
        field_counts.add(line, cells)
        yield cells
    field_counts.finish()
