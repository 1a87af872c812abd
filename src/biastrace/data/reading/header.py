"""Find the header of a delimited file or a sheet, which may stand below title rows."""

from collections.abc import Sequence
from statistics import multimode

from biastrace.core.errors import UserError
from biastrace.data.reading.columns import WantedColumns

# The number of the line on which a row starts, and its cells.
Row = tuple[int, list[str]]

ROWS_PREVIEWED = 1000

HEADER_ADVICE = "If the file has no header row, set `header: false`; its columns are then 1, 2, ..."
NO_HEADER_ADVICE = "With `header: false` the columns are named by their number."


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
