"""Decide whether the quotes in a text table enclose fields or are part of the texts.

Tweets are often written to TSV with no quoting at all. Read as CSV, a tweet that starts with a
quote would lose it, or swallow every row up to the next one.
"""

import re
from dataclasses import dataclass, field

from biastrace.data.reading.layout import Layout
from biastrace.data.reading.source import Source

_QUOTE_OPENING_FIELD = re.compile(rb'"(?<![^\t\n]")')
_ENCLOSED = re.compile(r'"(?:[^"]++|"")*+"')


@dataclass
class _QuoteSurvey:
    """What the fields look like when every line is split at every delimiter."""

    escaped: int = 0  # "say ""hi""", as a CSV writer leaves it.
    enclosed: int = 0  # "hi", which is a needlessly quoted field or a quotation.
    stray: int = 0  # say "hi", which no CSV writer leaves.
    # Excel quotes the fields of a TSV that contain a comma, and no others.
    follows_commas: bool = True
    columns_with_quotes: set[int] = field(default_factory=set)
    columns_with_bare_fields: set[int] = field(default_factory=set)
    rows: int = 0

    def add(self, cells: list[str]) -> None:
        self.rows += 1
        for column, cell in enumerate(cells):
            if cell.startswith('"'):
                self.columns_with_quotes.add(column)
            elif cell and self.rows > 1:
                self.columns_with_bare_fields.add(column)
            if '"' not in cell:
                self.follows_commas &= "," not in cell
            elif not _ENCLOSED.fullmatch(cell):
                self.stray += 1
            elif '"' in cell[1:-1] or cell == '""':
                self.escaped += 1
            else:
                self.enclosed += 1
                self.follows_commas &= "," in cell


def quotes_are_text(text: Source, layout: Layout) -> bool:
    """True for a TSV whose every line is a whole row, with quotes that no writer would add."""
    # With one column any line is a whole row, so a quoted line break looks like two stray quotes.
    if layout.delimiter != "\t" or len(layout.first_cells) == 1:
        return False
    if not _QUOTE_OPENING_FIELD.search(text.content) or first_uneven_line(text, layout):
        return False
    survey = _QuoteSurvey()
    for line in layout.lines(text):
        if line.strip():
            survey.add(line.rstrip("\n").split("\t"))

    always_quoted = survey.columns_with_quotes - survey.columns_with_bare_fields
    if always_quoted and survey.enclosed + survey.escaped > survey.stray:
        return False
    if survey.stray:
        return survey.stray >= survey.escaped
    return not (survey.escaped or survey.follows_commas)


def first_uneven_line(text: Source, layout: Layout) -> int | None:
    """The first line that is not a whole row when quotes are taken as text."""
    width = len(layout.first_cells)
    named_width = max((n for n, cell in enumerate(layout.first_cells, 1) if cell), default=0)
    for number, line in enumerate(layout.lines(text), layout.first_line):
        cells = line.rstrip("\n").split(layout.delimiter)
        if line.strip() and (len(cells) < named_width or any(cells[width:])):
            return number
    return None
