"""Work out the delimiter of a text table and the line on which the table starts."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter

from biastrace.core.errors import UserError
from biastrace.core.limits import MAX_FIELD_CHARACTERS, MAX_TITLE_ROWS
from biastrace.data.reading.columns import WantedColumns
from biastrace.data.reading.decoding import lines_of
from biastrace.data.reading.header import Row, find_header, is_blank
from biastrace.data.reading.source import Source

# It is one limit for the whole process, and by default too low for a long text.
csv.field_size_limit(max(csv.field_size_limit(), MAX_FIELD_CHARACTERS))
_DELIMITERS = "\t,;"
_EXCEL_SEPARATOR_LINE = re.compile(rb'"?sep=([^\n"])"?[,;\t]*\n', re.IGNORECASE)


@dataclass(frozen=True)
class Layout:
    """One way to read a text as a table, and how well its first rows fit."""

    text: Source
    delimiter: str
    first_line: int  # Of the header, or of the first row if there is no header.
    first_cells: list[str]
    usual_length: int
    names_found: int
    even_share: float  # Of rows with the usual number of fields; 0 if that number is one.

    @property
    def has_space_after_delimiter(self) -> bool:
        later_cells = [cell for cell in self.first_cells[1:] if cell]
        is_spaced = {cell[0] for cell in later_cells} == {" "}
        return is_spaced and self.text.options.header and self.delimiter != "\t"

    def lines(self) -> Iterator[str]:
        return islice(lines_of(self.text), self.first_line - 1, None)

    def content(self) -> bytes:
        titles = islice(lines_of(self.text), self.first_line - 1)
        return self.text.content[len("".join(titles).encode()) :]


def detect_layout(text: Source, wanted: WantedColumns) -> Layout:
    """Try each delimiter on the first rows: the wanted names decide, then even row lengths."""
    separator_line = _EXCEL_SEPARATOR_LINE.match(text.content)
    if text.options.delimiter is not None:
        delimiters = _checked_delimiter(text.options.delimiter, text.name)
    else:
        delimiters = separator_line[1].decode() if separator_line else _DELIMITERS

    candidates = []
    for delimiter in delimiters:
        for quoted in (True, False):
            if rows := _first_rows(text, delimiter, quoted, skip=1 if separator_line else 0):
                candidates.append(_layout(text, delimiter, rows, wanted))
    if not candidates or not text.content.strip(b' \t\n,;"'):
        raise UserError(f"{text.name} is empty. Check the path, or export the data again.")

    merit = attrgetter("names_found", "even_share")
    best = max(candidates, key=merit)
    tied = {each.delimiter: each for each in candidates[::-1] if merit(each) == merit(best)}
    if best.even_share == 0:
        # A single column: only the extension says whether a comma in it needs quotes.
        return tied.get("," if text.suffix == ".csv" else "\t", best)
    if not text.options.header and set(tied) == {",", ";"}:
        raise UserError(
            f"{text.name} can be split at commas or at semicolons. "
            'Set `delimiter: ","` or `delimiter: ";"`.'
        )
    return best


def _checked_delimiter(delimiter: str, file_name: str) -> str:
    if delimiter.lower() in ("\\t", "tab"):  # YAML expands \t only in double quotes.
        return "\t"
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise UserError(
            f"{file_name}: {delimiter!r} cannot be a delimiter. "
            'Set `delimiter` to one character, such as ";" or "\\t".'
        )
    return delimiter


def _first_rows(text: Source, delimiter: str, quoted: bool, *, skip: int) -> list[Row]:
    reader = csv.reader(
        islice(lines_of(text), skip, None),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    rows: list[Row] = []
    line = skip + 1
    try:
        for cells in reader:
            if not is_blank(cells):
                rows.append((line, cells))
            if len(rows) > MAX_TITLE_ROWS:
                break
            line = skip + reader.line_num + 1
    except csv.Error:  # An overlong field, which reading the table reports.
        return rows or [(line, [""])]
    return rows


def _layout(text: Source, delimiter: str, rows: list[Row], wanted: WantedColumns) -> Layout:
    first_line, first_cells = rows[0]
    names_found = 0
    if text.options.header:
        unquoted = [(line, [cell.strip(' "') for cell in cells]) for line, cells in rows]
        first_line, names = find_header(unquoted, wanted)
        first_cells = dict(rows)[first_line]
        names_found = wanted.count_in(names)
    lengths = Counter(len(cells) for line, cells in rows if line >= first_line)
    usual_length, count = lengths.most_common(1)[0]
    is_split = usual_length > 1 or (names_found > 0 and len(first_cells) > 1)
    even_share = count / lengths.total() if is_split else 0
    return Layout(text, delimiter, first_line, first_cells, usual_length, names_found, even_share)
