"""Decide whether the quotes in a text table enclose fields or are part of the texts.

Tweets are often written to TSV with no quoting at all. Read as CSV, a tweet that starts with a
quote would lose it, or swallow every row up to the next one.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from biastrace.core.errors import UserError
from biastrace.data.reading.layout import Layout
from biastrace.data.reading.row_checks import VALUES_REMEMBERED
from biastrace.data.reading.source import Source

_QUOTE_OPENING_FIELD = re.compile(rb'"(?<![^\t\n]")')
_ENCLOSED = re.compile(r'"(?:[^"]++|"")*+"')
_WELL_QUOTED = re.compile(rf'(?:(?:{_ENCLOSED.pattern}|[^"\t\n]*+)(?:[\t\n]|\Z))*+'.encode())


@dataclass
class _QuoteSurvey:
    """What the fields look like when every line is split at every tab."""

    escaped: int = 0  # "say ""hi""", as a CSV writer leaves it.
    stray: int = 0  # say "hi", which no CSV writer leaves.
    # "hi" alone may be a quotation, unless the column's other fields are enclosed too.
    enclosed_by_column: Counter[int] = field(default_factory=Counter)
    filled_by_column: Counter[int] = field(default_factory=Counter)
    # Excel encloses the fields of a TSV that contain a comma, and no others.
    follows_commas: bool = True

    def add(self, column: int, cell: str) -> None:
        self.filled_by_column[column] += 1
        if '"' not in cell:
            self.follows_commas &= "," not in cell
        elif not _ENCLOSED.fullmatch(cell):
            self.stray += 1
        else:
            self.enclosed_by_column[column] += 1
            if '"' in cell[1:-1] or cell == '""':
                self.escaped += 1
            else:
                self.follows_commas &= "," in cell

    @property
    def encloses_a_column(self) -> bool:
        return any(
            2 * count > self.filled_by_column[column]
            for column, count in self.enclosed_by_column.items()
        )


def quotes_are_text(text: Source, layout: Layout, *, has_header: bool) -> bool:
    """True for a TSV whose every line is a whole row, with quotes that no writer would add."""
    if layout.delimiter != "\t" or not _QUOTE_OPENING_FIELD.search(text.content):
        return False
    if has_header and next(layout.lines(text)).startswith('"'):
        return False
    if first_uneven_line(text, layout):
        return False

    survey = _survey(text, layout)
    if survey.encloses_a_column:
        return False
    if not survey.stray:
        return not (survey.escaped or survey.follows_commas)
    table = "".join(layout.lines(text)).encode() if layout.first_line > 1 else text.content
    if not _WELL_QUOTED.fullmatch(table):
        return survey.stray >= survey.escaped
    # The stray quotes pair up, so they may also be enclosing texts with line breaks.
    if len(layout.first_cells) == 1:
        return False
    _require_whole_rows(text, layout)
    return True


def first_uneven_line(text: Source, layout: Layout) -> int | None:
    """The first line that is not a whole row when quotes are taken as text."""
    width = len(layout.first_cells)
    named_width = max((n for n, cell in enumerate(layout.first_cells, 1) if cell), default=0)
    for number, line in enumerate(layout.lines(text), layout.first_line):
        cells = line.rstrip("\n").split(layout.delimiter)
        if line.strip() and (len(cells) < named_width or any(cells[width:])):
            return number
    return None


def _survey(text: Source, layout: Layout) -> _QuoteSurvey:
    survey = _QuoteSurvey()
    for line in layout.lines(text):
        for column, cell in enumerate(line.rstrip("\n").split("\t")):
            if cell:
                survey.add(column, cell)
    return survey


def _require_whole_rows(text: Source, layout: Layout) -> None:
    """Lines with quotes are rows if one column has a number or a known label on each of them."""
    with_quotes: dict[int, list[str]] = {}
    known: defaultdict[int, set[str]] = defaultdict(set)
    for number, line in enumerate(layout.lines(text), layout.first_line):
        cells = line.rstrip("\n").split("\t")
        if '"' in line:
            with_quotes[number] = cells
            continue
        for column, cell in enumerate(cells):
            if cell and len(known[column]) < VALUES_REMEMBERED:
                known[column].add(cell)
    for column, values in enumerate(zip(*with_quotes.values(), strict=False)):
        if known[column].issuperset(values) or all(map(str.isdecimal, values)):
            return
    raise UserError(
        f"{text.name}, line {min(with_quotes)}: it is unclear whether the quotes from here on are "
        "part of the texts or enclose texts of several lines. Save the table as JSON Lines or xlsx."
    )
