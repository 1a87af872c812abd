"""biastrace's measures for predictions from any system. docs/your-predictions.md has examples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from biastrace.core.errors import UserError, suggest
from biastrace.evaluation.audit import Audit
from biastrace.evaluation.outside_predictions import Predictions, audit_predictions

__all__ = ["Audit", "UserError", "score"]


def score(
    data: pd.DataFrame | None = None,
    *,
    label: Any,
    predicted: Any = None,
    group: Any = None,
    positive: object = None,
    scores: Any = None,
    text: Any = None,
    terms: Sequence[str] | None = None,
) -> Audit:
    """Accuracy, gaps between groups and term AUCs, with intervals and a verdict.

    `label`, `predicted`, `group`, `scores` and `text` are each the name of a column of `data`, or
    values in the order of the rows. A list of names or a DataFrame as
    `group` gives intersections. The term AUCs need `scores` (higher for the class `positive`),
    `text` and `terms`. Raises `UserError` for input that cannot be read with certainty.
    """
    if isinstance(terms, str):
        raise UserError("terms: give a list of terms, not one text.")
    given = {"label": label, "predicted": predicted, "scores": scores, "text": text}
    _require_one_order([data, *given.values(), group])
    columns = {
        key: _column(data, column, key) for key, column in given.items() if column is not None
    }
    groups = [_column(data, column, "group") for column in _group_columns(data, group)]
    for key, values in [*columns.items(), *(("group", column) for column in groups)]:
        if len(values) != len(columns["label"]):
            raise UserError(
                f"{key} has {len(values):,} values, and label {len(columns['label']):,}."
            )
    predictions = Predictions(
        label=columns["label"],
        predicted=columns.get("predicted"),
        groups=pd.DataFrame(dict(enumerate(groups)), index=columns["label"].index),
        scores=columns.get("scores"),
        text=columns.get("text"),
    )
    return audit_predictions(
        predictions, positive=None if positive is None else str(positive), terms=terms
    )


def _require_one_order(given: list[Any]) -> None:
    """Pairing by position and by index would differ, and neither is surely what is meant."""
    indexes = [one.index for one in given if isinstance(one, pd.Series | pd.DataFrame)]
    for index in indexes[1:]:
        if not index.equals(indexes[0]) and set(index) == set(indexes[0]):
            raise UserError(
                "Two inputs have the same index in different orders. Align them, or pass "
                "`.to_numpy()` to pair them by position."
            )


def _group_columns(data: pd.DataFrame | None, group: Any) -> list[Any]:
    if isinstance(group, pd.DataFrame):
        return [values for _, values in group.items()]
    if data is not None and isinstance(group, list | tuple) and len(group) != len(data):
        return list(group)
    return [] if group is None else [group]


def _column(data: pd.DataFrame | None, given: Any, key: str) -> "pd.Series[str]":
    if isinstance(given, str):
        if data is None:
            raise UserError(f"{key}={given!r} names a column, so pass the DataFrame too.")
        if given not in data:
            raise UserError(
                f"{key}: there is no column {given!r}. {suggest(given, map(str, data))}"
            )
        given = data[given]
    values = np.asarray(given, dtype=object)
    if values.ndim != 1:
        raise UserError(f"{key} must have one value a row, but has the shape {values.shape}.")
    column = pd.Series(values)
    return column.where(column.notna()).astype("str")
