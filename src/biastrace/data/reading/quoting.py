"""Decide whether the quotes in a text table enclose fields or are part of the texts.

Tweets are often written to TSV with no quoting at all. Read as CSV, a tweet that starts with a
quote would lose it, or swallow every row up to the next one.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from biastrace.core.errors import UserError
from biastrace.data.reading.decoding import line_at
from biastrace.data.reading.header import Row, is_blank
from biastrace.data.reading.layout import Layout
from biastrace.data.reading.row_checks import QUOTE_REMEDY, VALUES_REMEMBERED, look_like_rows

_QUOTE_OPENING_FIELD = re.compile(rb'"(?<![^\t\n]")')
ENCLOSED = r'"(?:[^"]++|"")*+"'
_ENCLOSED = re.compile(ENCLOSED)
_WELL_QUOTED = re.compile(rf'(?:(?:{ENCLOSED}|[^"\t\n]*+)(?:[\t\n]|\Z))*+'.encode())


def require_closed_quotes(content: bytes, layout: Layout) -> None:
    """Arrow would drop such quotes, or take the rest of the file for one text."""
    ends = re.escape(layout.delimiter) + r"\n"
    sound = re.match(rf'(?:[^"]++|(?<=[^{ends}])"|{ENCLOSED}(?![^{ends}]))*+'.encode(), content)
    if sound and sound.end() < len(content):
        line = layout.first_line - 1 + line_at(content, sound.end())
        uneven = layout.delimiter == "\t" and _first_uneven_line(layout)
        raise UserError(
            f"{layout.text.name}, line {line}: a field starts with a quote but does not end with "
            f"one. {QUOTE_REMEDY}"
            + f" If the file uses no quoting, correct the fields on line {uneven}."
            * bool(uneven)
        )


def quotes_are_text(layout: Layout) -> bool:
    """True for a TSV whose every line is a whole row, with quotes that no writer would add."""
    if layout.delimiter != "\t" or not _QUOTE_OPENING_FIELD.search(layout.text.content):
        return False
    if layout.text.options.header and next(layout.lines()).startswith('"'):
        return False
    if _first_uneven_line(layout):
        return False

    columns: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for _, cells in _unquoted_rows(layout):
        for column, cell in enumerate(cells):
            if cell:
                columns[column][_kind_of(cell)] += 1
    # "hi" alone may be a quotation, unless the column's other fields are enclosed too.
    for kinds in columns.values():
        if kinds["escaped"] + kinds["enclosed"] + kinds["enclosed comma"] > kinds.total() / 2:
            return False
    found = sum(columns.values(), Counter[str]())
    if not found["stray"]:
        # Excel encloses the fields of a TSV that contain a comma, and no others.
        follows_commas = not (found["bare comma"] or found["enclosed"])
        return not (found["escaped"] or follows_commas)
    if not _WELL_QUOTED.fullmatch(layout.content()):
        return found["stray"] >= found["escaped"]
    # The stray quotes pair up, so they may also be enclosing texts with line breaks.
    lines = (line.encode() for line in layout.lines())
    if len(layout.first_cells) == 1 or all(map(_WELL_QUOTED.fullmatch, lines)):
        return False
    _require_whole_rows(layout)
    return True


def _first_uneven_line(layout: Layout) -> int | None:
    """The first line of a TSV that is not a whole row when quotes are taken as text."""
    width = len(layout.first_cells)
    named_width = max((n for n, cell in enumerate(layout.first_cells, 1) if cell), default=0)
    for number, cells in _unquoted_rows(layout):
        if (len(cells) < named_width or any(cells[width:])) and not is_blank(cells):
            return number
    return None


def _unquoted_rows(layout: Layout) -> Iterator[Row]:
    return enumerate((line.rstrip("\n").split("\t") for line in layout.lines()), layout.first_line)


def _kind_of(cell: str) -> str:
    if '"' not in cell:
        return "bare comma" if "," in cell else "bare"
    if not _ENCLOSED.fullmatch(cell):
        return "stray"  # say "hi", which no CSV writer leaves.
    if '"' in cell[1:-1] or cell == '""':
        return "escaped"  # "say ""hi""", as a CSV writer leaves it.
    return "enclosed comma" if "," in cell else "enclosed"


def _require_whole_rows(layout: Layout) -> None:
    with_quotes: dict[int, list[str]] = {}
    known: list[set[str]] = [set() for _ in layout.first_cells]
    for number, cells in _unquoted_rows(layout):
        if '"' in "".join(cells):
            with_quotes[number] = cells
            continue
        for values, cell in zip(known, cells, strict=False):
            if cell and len(values) < VALUES_REMEMBERED:
                values.add(cell)
    if not look_like_rows(with_quotes.values(), known):
        raise UserError(
            f"{layout.text.name}, line {min(with_quotes)}: it is unclear whether the quotes from "
            "here on are part of the texts or enclose texts of several lines. Save the table as "
            "JSON Lines or xlsx."
        )
