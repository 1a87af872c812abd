"""Turn the cells of any format into columns of text."""

import datetime
import math
from collections.abc import Iterable, Sequence
from decimal import Decimal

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
        case None:
            return ""
        case float() if math.isnan(value):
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


def text_frame(names: Sequence[str], rows: Iterable[Sequence[str]]) -> pd.DataFrame:
    """A frame of dtype "str" in which blank cells are missing."""
    # Batches keep millions of small Python strings from being alive at once.
    frames = []
    batch = []
    for row in rows:
        batch.append(row)
        if len(batch) == _BATCH_ROWS:
            frames.append(_batch_frame(names, batch))
            batch = []
    frames.append(_batch_frame(names, batch))
    return pd.concat(frames, ignore_index=True)


def _batch_frame(names: Sequence[str], rows: Sequence[Sequence[str]]) -> pd.DataFrame:
    columns = {
        name: pd.array([row[index] if row[index].strip() else None for row in rows], dtype="str")
        for index, name in enumerate(names)
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(len(rows)))
