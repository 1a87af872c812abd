"""Find the header of a delimited file or a sheet, which may stand below title rows."""

import re
from collections.abc import Sequence
from statistics import multimode

from biastrace.core.errors import UserError
from biastrace.data.reading.columns import WantedColumns, name_key

# The number of the line on which a row starts, and its cells.
Row = tuple[int, list[str]]

ROWS_PREVIEWED = 1000
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?")


def header_advice(has_header: bool) -> str:
    if has_header:
        return "If the file has no header row, set `header: false`; its columns are then 1, 2, ..."
    return "With `header: false` the columns are named by their number."


def is_blank(cells: Sequence[str]) -> bool:
    return not "".join(cells).strip()


def numbered_columns(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]


def find_header(first_rows: Sequence[Row], wanted: WantedColumns) -> Row:
    """The first row that names wanted columns, or else the first that is shaped like a header."""
    for index, (line, cells) in enumerate(first_rows):
        if is_blank(cells):
            continue
        above, below = first_rows[:index], first_rows[index + 1 :]
        matches = wanted.count_in(cells)
        if matches == _filled(cells) == 1:
            # A lone name heads a single column, or is a title above the real header.
            is_header = not above and not _names_columns(below, wanted)
        else:
            # Values can equal names too, such as "gender" in a column of hate targets.
            is_header = matches == _filled(cells) or (matches > 0 and _are_titles(above, cells))
        if is_header:
            return line, cells
    return _first_full_row(first_rows)


def is_data(first_row: list[str], below: list[list[str]], likely: WantedColumns) -> bool:
    """A name is unlike the values below it, while a label recurs and a number heads numbers."""
    cells = [name_key(cell) for cell in first_row]
    if len(cells) > 1 and [cell for cell in cells if cell] in (
        [str(number) for number in range(len(cells) - skipped)] for skipped in (0, 1)
    ):
        return False  # pandas' names for unnamed columns, perhaps behind its index.
    like_values, unlike_values = [], []
    for index, cell in enumerate(cells):
        values = {name_key(row[index]) for row in below if index < len(row)} - {""}
        are_numbers = bool(values) and all(map(_NUMBER.fullmatch, values))
        if cell in values or (are_numbers and _NUMBER.fullmatch(cell)):
            like_values.append(cell)
        elif cell and (are_numbers or likely.count_in([cell])):
            unlike_values.append(cell)
    if like_values or unlike_values:
        return not unlike_values
    # Only a rare label is left to go by, or a text where a name would be.
    return any(len(cell.split()) > 6 and not cell.endswith("?") for cell in cells)


def refuse_repeated_header(header: list[str], place: str) -> None:
    """Call for a row equal to the header, whose names would otherwise become a class."""
    # pandas names unnamed columns 0, 1, ..., which a row of data may well equal.
    if _filled(header) > 1 and not "".join(header).isdecimal():
        raise UserError(f"{place} repeats the header, as joined files do. Delete that row.")


def _first_full_row(rows: Sequence[Row]) -> Row:
    # A header over pandas' index column starts with an empty cell, which no title does.
    wide_rows = [row for row in rows if any(map(str.strip, row[1][1:]))] or rows
    usual_length = max(multimode(len(cells) for _, cells in wide_rows))
    full_rows = [row for row in wide_rows if len(row[1]) >= usual_length]
    # A spreadsheet pads a title such as "Exported on", "1 May" to the width of the table.
    usually_filled = max(multimode(_filled(cells) for _, cells in full_rows))
    return next(
        (line, cells)
        for line, cells in full_rows
        if _filled(cells) + (not cells[0].strip())
        > min((usually_filled + 1) // 2, usually_filled - 1)
        or _filled(cells) >= usually_filled
    )


def _are_titles(rows: Sequence[Row], header: list[str]) -> bool:
    return all(
        len(cells) < len(header) or _filled(cells) <= (_filled(header) + 1) // 2
        for _, cells in rows
    )


def _names_columns(rows: Sequence[Row], wanted: WantedColumns) -> bool:
    """Whether the first row with several cells has a wanted name."""
    return wanted.count_in(next((cells for _, cells in rows if _filled(cells) > 1), [])) > 0


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)
