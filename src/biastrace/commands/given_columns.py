"""Columns as Python's callers give them: a name in a DataFrame, or the values themselves."""

from typing import Any

import numpy as np
import pandas as pd

from biastrace.core.errors import UserError, suggest


def require_one_order(given: list[Any]) -> None:
    """Pairing by position and by index would differ, and neither is surely what is meant."""
    indexes = [one.index for one in given if isinstance(one, pd.Series | pd.DataFrame)]
    for index in indexes[1:]:
        if not index.equals(indexes[0]) and set(index) == set(indexes[0]):
            raise UserError(
                "Two inputs have the same index in different orders. Align them, or pass "
                "`.to_numpy()` to pair them by position."
            )


def column_of(data: pd.DataFrame | None, given: Any, key: str) -> "pd.Series[str]":
    if isinstance(given, str):
        if data is None:
            raise UserError(f"{key}={given!r} names a column, so pass the DataFrame too.")
        if given not in data:
            raise UserError(
                f"{key}: there is no column {given!r}. {suggest(given, map(str, data))}"
            )
        given = data[given]
    if isinstance(given, pd.Series):
        return given.astype("str").where(given.notna()).reset_index(drop=True)
    values = np.asarray(given, dtype=object)
    if values.ndim != 1:
        raise UserError(f"{key} must have one value a row, but has the shape {values.shape}.")
    column = pd.Series(values)
    return column.where(column.notna()).astype("str")
