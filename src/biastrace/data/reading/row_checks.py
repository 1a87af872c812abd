"""Catch rows of a text table that parse without an error but are not what the file meant."""

from collections import Counter, defaultdict

from biastrace.core.errors import UserError
from biastrace.data.reading.header import is_blank

QUOTE_REMEDY = 'Enclose the whole text in double quotes and write each quote inside it as "".'

# Enough to learn the values of a label or group column, without holding a column of texts.
VALUES_REMEMBERED = 1000


class FieldCounts:
    """Lets trailing delimiters pass, but no row whose values may have moved to another column."""

    def __init__(self, header: list[str], file_name: str, delimiter: str) -> None:
        self._header_length = len(header)
        self._named = max((n for n, name in enumerate(header, 1) if name.strip()), default=1)
        self._file_name = file_name
        self._delimiter = delimiter
        self._rows_by_length: Counter[int] = Counter()
        self._last_values: defaultdict[int, dict[str, int]] = defaultdict(dict)

    def add(self, line: int, cells: list[str]) -> None:
        length = len(cells)
        if length != self._header_length and (
            length < self._named or not is_blank(cells[self._named :])
        ):
            raise self._error(line, length, self._header_length)
        self._rows_by_length[length] += 1
        first_lines = self._last_values[length]
        if len(first_lines) < VALUES_REMEMBERED:
            first_lines.setdefault(cells[self._named - 1], line)

    def finish(self) -> None:
        """An extra empty field is a trailing delimiter, or an empty last cell that was pushed on.

        The row passes if its last named column holds a value that the usual rows have there too.
        """
        counts = self._rows_by_length
        usual = max(counts, key=lambda length: (counts[length], -length), default=0)
        for length in counts.keys() - {usual}:
            for value, line in self._last_values[length].items():
                is_exact = length == self._header_length == self._named
                if not is_exact and value not in self._last_values[usual]:
                    raise self._error(line, length, usual)

    def _error(self, line: int, length: int, expected: int) -> UserError:
        if length > expected:
            remedy = f"Put double quotes around a text that contains {self._delimiter!r}."
        else:
            remedy = "Add the missing fields, or put double quotes around a text with line breaks."
        return UserError(
            f"{self._file_name}, line {line}: expected {expected} fields but found {length}. "
            + remedy
        )


class SwallowedRows:
    """Finds two stray quotes that pair up, so that the rows between them read as one text."""

    def __init__(self, width: int, file_name: str, delimiter: str) -> None:
        self._width = width
        self._file_name = file_name
        self._delimiter = delimiter
        self._plain_rows: list[list[str]] = []
        self._suspects: dict[int, list[list[str]]] = {}

    def add(self, line: int, cells: list[str], *, spans_lines: bool) -> None:
        if not spans_lines:
            if len(self._plain_rows) < VALUES_REMEMBERED:
                self._plain_rows.append(cells)
            return
        lines = self._delimiter.join(cells).split("\n")
        rows = [text.split(self._delimiter) for text in lines if text]
        if len(rows) > 1 and self._width > 1 and all(len(row) == len(cells) for row in rows):
            self._suspects[line] = rows

    def finish(self) -> None:
        """Prose can have a comma on each line, but not a label in the right place on each line."""
        known = [set(column) - {""} for column in zip(*self._plain_rows, strict=False)]
        known = known or [set()] * self._width
        for line, rows in self._suspects.items():
            if any(
                values.issuperset(column) or all(map(str.isdecimal, column))
                for column, values in zip(zip(*rows, strict=True), known, strict=False)
            ):
                raise UserError(
                    f"{self._file_name}, line {line}: a quote opens a text that runs over what "
                    f"look like {len(rows)} rows. {QUOTE_REMEDY} If it is one text, save the "
                    "table as JSON Lines or xlsx."
                )
