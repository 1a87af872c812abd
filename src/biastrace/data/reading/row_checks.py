"""Catch rows of a text table that parse without an error but are not what the file meant."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from biastrace.core.errors import UserError
from biastrace.data.reading.header import Row, is_blank, refuse_repeated_header
from biastrace.data.reading.layout import Layout

QUOTE_REMEDY = 'Enclose the whole text in double quotes and write each quote inside it as "".'

# Enough to learn the values of a label or group column, without holding a column of texts.
VALUES_REMEMBERED = 1000


def check_lengths(rows: Iterable[Row], header: list[str], layout: Layout) -> Iterator[Row]:
    """Lets trailing delimiters pass, but no row whose values may have moved to another column."""
    named = max((n for n, name in enumerate(header, 1) if name.strip()), default=1)
    counts: Counter[int] = Counter()
    # For each length of row: the values in the last named column, and their first lines.
    last_values: defaultdict[int, dict[str, int]] = defaultdict(dict)
    for line, cells in rows:
        if cells == header:
            refuse_repeated_header(header, f"{layout.text.name}, line {line}")
        length = len(cells)
        if length != len(header) and (length < named or not is_blank(cells[named:])):
            raise _wrong_length(layout, line, length, len(header))
        counts[length] += 1
        if len(last_values[length]) < VALUES_REMEMBERED:
            last_values[length].setdefault(cells[named - 1], line)
        yield line, cells

    # An extra empty field is a trailing delimiter, or an empty last cell that was pushed on.
    # The row passes if its last named column holds a value that the usual rows have there too.
    usual = max(counts, key=lambda length: (counts[length], -length), default=0)
    for length in counts.keys() - {usual}:
        is_exact = length == len(header) == named
        for value, line in last_values[length].items():
            if not is_exact and value not in last_values[usual]:
                raise _wrong_length(layout, line, length, usual)


def _wrong_length(layout: Layout, line: int, length: int, expected: int) -> UserError:
    if length > expected:
        remedy = f"Put double quotes around a text that contains {layout.delimiter!r}."
    else:
        remedy = "Add the missing fields, or put double quotes around a text with line breaks."
    return UserError(
        f"{layout.text.name}, line {line}: expected {expected} fields but found {length}. {remedy}"
    )


def check_quotes(rows: Iterable[Row], layout: Layout) -> Iterator[Row]:
    """Finds two stray quotes that pair up, so that the rows between them read as one text."""
    plain_rows: list[list[str]] = []
    suspects: dict[int, list[list[str]]] = {}
    for line, cells in rows:
        joined = layout.delimiter.join(cells)
        if "\n" in joined:
            inner = [text.split(layout.delimiter) for text in joined.split("\n") if text]
            if len(inner) > 1 and all(len(row) == len(cells) for row in inner):
                suspects[line] = inner
        elif len(plain_rows) < VALUES_REMEMBERED:
            plain_rows.append(cells)
        yield line, cells

    width = len(layout.first_cells)
    known = [set(column) - {""} for column in zip(*plain_rows, strict=False)] or [set()] * width
    for line, inner in suspects.items():
        if width > 1 and look_like_rows(inner, known):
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
