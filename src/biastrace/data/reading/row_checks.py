"""Catch rows of a text table that parse without an error but are not what the file meant."""

from collections.abc import Iterable

import pandas as pd

from biastrace.core import limits
from biastrace.core.errors import UserError
from biastrace.data.reading.header import refuse_repeated_header
from biastrace.data.reading.layout import Layout

QUOTE_REMEDY = 'Enclose the whole text in double quotes and write each quote inside it as "".'

# Enough to learn the values of a label or group column, without holding a column of texts.
VALUES_REMEMBERED = 1000


def check_rows(cells: pd.DataFrame, header: list[str], layout: Layout) -> None:
    """`cells` are indexed by their row's number below the titles, and missing where it is short."""
    if cells.empty:
        return
    breaks = cells.apply(lambda column: column.str.count("\n")).sum(axis=1)
    lines = (breaks.cumsum() - breaks + cells.index + layout.first_line).astype(int)
    _check_quotes(cells, breaks > 0, lines, layout)
    _check_lengths(cells, header, lines, layout)
    if (repeats := cells[list(range(len(header)))].eq(header).all(axis=1)).any():
        refuse_repeated_header(header, f"{layout.text.name}, line {lines[repeats].iloc[0]}")
    for index in cells:
        if (too_long := cells[index].str.len() > limits.MAX_FIELD_CHARACTERS).any():
            raise UserError(
                f"{layout.text.name}, line {lines[too_long].iloc[0]}: a field is longer than "
                f"{limits.MAX_FIELD_CHARACTERS:,} characters, which is the limit. Shorten it."
            )


def _check_lengths(
    cells: pd.DataFrame, header: list[str], lines: "pd.Series[int]", layout: Layout
) -> None:
    """Lets trailing delimiters pass, but no row whose values may have moved to another column."""
    named = max((n for n, name in enumerate(header, 1) if name.strip()), default=1)
    lengths, expected = cells.notna().sum(axis=1), len(header)
    spilled = cells.iloc[:, named:].fillna("").apply(lambda one: one.str.strip() != "").any(axis=1)
    wrong = (lengths != expected) & ((lengths < named) | spilled)
    if lengths.nunique() > 1 and not wrong.any():
        # An extra empty field is a trailing delimiter, or an empty last cell that was pushed on.
        # The row passes if its last named column holds a value that the usual rows have there too.
        expected, last = int(lengths.mode().min()), cells[named - 1]
        wrong = ~last.isin(last[lengths == expected]) & (
            (lengths != named) | (len(header) != named)
        )
    if wrong.any():
        length = lengths[wrong].iloc[0]
        remedy = "Add the missing fields, or put double quotes around a text with line breaks."
        if length > expected:
            remedy = f"Put double quotes around a text that contains {layout.delimiter!r}."
        raise UserError(
            f"{layout.text.name}, line {lines[wrong].iloc[0]}: expected {expected} fields but "
            f"found {length}. {remedy}"
        )


def _check_quotes(
    cells: pd.DataFrame, has_breaks: "pd.Series[bool]", lines: "pd.Series[int]", layout: Layout
) -> None:
    """Finds two stray quotes that pair up, so that the rows between them read as one text."""
    plain = cells.loc[cells.index[~has_breaks][:VALUES_REMEMBERED]]
    known = [set(plain[index].dropna()) - {""} for index in plain]
    for line, row in zip(lines[has_breaks], cells[has_breaks].to_numpy(), strict=True):
        fields = row[pd.notna(row)]
        texts = layout.delimiter.join(fields).split("\n")
        inner = [text.split(layout.delimiter) for text in texts if text]
        are_whole = len(inner) > 1 and all(len(one) == len(fields) > 1 for one in inner)
        if are_whole and look_like_rows(inner, known):
            raise UserError(
                f"{layout.text.name}, line {line}: a quote opens a text that runs over what "
                f"look like {len(inner)} rows. {QUOTE_REMEDY} If it is one text, save the "
                "table as JSON Lines or xlsx."
            )


def look_like_rows(lines: Iterable[list[str]], known: list[set[str]]) -> bool:
    """Whether one column has a number or a `known` label on each line.

    Prose can have a comma on each line, but not a label in the right place on each line.
    """
    return any(
        values.issuperset(column) or all(map(str.isdecimal, column))
        for column, values in zip(zip(*lines, strict=False), known, strict=False)
    )
