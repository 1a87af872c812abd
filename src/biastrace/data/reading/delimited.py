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
    ROWS_PREVIEWED,
    Row,
    header_advice,
    is_blank,
    numbered_columns,
)
from biastrace.data.reading.layout import Layout, detect_layout
from biastrace.data.reading.quoting import first_uneven_line, quotes_are_text
from biastrace.data.reading.row_checks import QUOTE_REMEDY, check_lengths, check_quotes
from biastrace.data.reading.source import Source


def read_delimited(text: Source, wanted: WantedColumns) -> pd.DataFrame:
    with _opened(text, wanted) as (layout, rows):
        _, header = next(rows, (0, []))
        if not text.options.header:
            rows = chain([(layout.first_line, header)], rows)
            header = numbered_columns(len(header))
        advice = header_advice(text.options.header)
        if len(header) == 1:
            advice = "If its columns are separated by another character, set `delimiter`."
        positions = wanted.find(header, text.name, advice)
        checked, indices = check_lengths(rows, header, layout), list(positions.values())
        selected = ([cells[index] for index in indices] for _, cells in checked)
        return text_frame(list(positions), selected, text.name)


def first_delimited_rows(text: Source, wanted: WantedColumns) -> list[list[str]]:
    """The first rows below any titles."""
    with _opened(text, wanted) as (_, rows):
        return [cells for _, cells in islice(rows, ROWS_PREVIEWED)]


@contextmanager
def _opened(text: Source, wanted: WantedColumns) -> Iterator[tuple[Layout, Iterator[Row]]]:
    # The csv module has one limit for the whole process.
    previous = csv.field_size_limit(limits.MAX_FIELD_CHARACTERS)
    try:
        layout = detect_layout(text, wanted)
        yield layout, check_quotes(_parse(layout), layout)
    finally:
        csv.field_size_limit(previous)


def _parse(layout: Layout) -> Iterator[Row]:
    reader = csv.reader(
        layout.lines(),
        delimiter=layout.delimiter,
        quoting=csv.QUOTE_NONE if quotes_are_text(layout) else csv.QUOTE_MINIMAL,
        skipinitialspace=layout.has_space_after_delimiter,
        strict=True,
    )
    line = layout.first_line
    try:
        for cells in reader:
            if not is_blank(cells):
                yield line, cells
            line = layout.first_line + reader.line_num
    except csv.Error as error:
        raise UserError(f"{layout.text.name}, line {line}: {_explain(error, layout)}") from error


def _explain(error: csv.Error, layout: Layout) -> str:
    if "field limit" in str(error):
        return (
            f"a field is longer than {limits.MAX_FIELD_CHARACTERS:,} characters, which is the "
            "limit. Shorten it, or close the quote that opens it."
        )
    explanation = f"a field starts with a quote but does not end with one. {QUOTE_REMEDY}"
    if layout.delimiter == "\t" and (uneven_line := first_uneven_line(layout)):
        explanation += (
            f" If the file uses no quoting, correct the number of fields on line {uneven_line}."
        )
    return explanation
