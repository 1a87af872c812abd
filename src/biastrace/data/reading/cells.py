"""Turn the cells of any format into columns of text."""

import datetime
import math
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import islice

import pandas as pd

from biastrace.core.errors import UserError

_BATCH_ROWS = 50_000


class UnreadableColumn(UserError):
    """The fault lies in one column, so the file's other columns can still be read."""

    def __init__(self, message: str, column: str) -> None:
        super().__init__(message)
        self.column = column


def is_empty(value: object) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


def cell_text(value: object, place: str, column: str) -> str:
    """A typed value as a CSV file would hold it. Nulls become ""."""
    match value:
        case str():
            return value.replace("\r\n", "\n").replace("\r", "\n")
        case None | float() if is_empty(value):
            return ""
        case float() if value.is_integer():
            return str(int(value))
        case Decimal() if value == value.to_integral_value():
            return str(int(value))
        case datetime.datetime() if value.time() == datetime.time.min:
            return value.date().isoformat()
        case list() | dict() | bytes():
            raise UnreadableColumn(
                f"{place}: column {column!r} holds a {type(value).__name__} value. "
                "Use a column with one text or number in each row.",
                column,
            )
    return str(value)


def text_frame(
    names: Sequence[str | int], rows: Iterator[Sequence[str]], file_name: str
) -> pd.DataFrame:
    """A frame of dtype "str" in which blank cells are missing."""
    frames = []
    # Batches keep millions of small Python strings from being alive at once.
    while batch := list(islice(rows, _BATCH_ROWS)):
        columns = {
            name: [row[index] if row[index].strip() else None for row in batch]
            for index, name in enumerate(names)
        }
        frames.append(pd.DataFrame(columns, index=pd.RangeIndex(len(batch)), dtype="str"))
        del batch, columns
    return require_rows(pd.concat(frames) if frames else pd.DataFrame(), file_name)


def require_rows(table: pd.DataFrame, file_name: str) -> pd.DataFrame:
    if not len(table):
        raise UserError(f"{file_name} has no rows of data. Check the path, or export it again.")
    return table.reset_index(drop=True)
