"""Audit, trace or repair a model, or score its predictions. Each has its page in docs/."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from biastrace.commands.audit.in_python import audit
from biastrace.commands.given_columns import column_of, require_one_order
from biastrace.commands.repair.in_python import repair
from biastrace.commands.trace.in_python import trace
from biastrace.core.errors import UserError
from biastrace.evaluation.audit import Audit
from biastrace.evaluation.outside_predictions import Request, audit_predictions
from biastrace.evaluation.outside_rows import Predictions
from biastrace.evaluation.repeats import ID_NAMES, TEXT_NAMES
from biastrace.report.audit.result import ModelAudit
from biastrace.report.repair.result import ModelRepair
from biastrace.report.trace.result import ModelTrace

__all__ = [
    "Audit",
    "ModelAudit",
    "ModelRepair",
    "ModelTrace",
    "UserError",
    "audit",
    "repair",
    "score",
    "trace",
]


def score(
    data: pd.DataFrame | None = None,
    *,
    label: Any = None,
    predicted: Any = None,
    group: Any = None,
    positive: object = None,
    scores: Any = None,
    text: Any = None,
    terms: Sequence[str] | None = None,
    threshold: float | None = None,
    cluster: Any = None,
    baseline: Any = None,
    limit: float | None = None,
) -> Audit:
    """Accuracy, gaps between groups and term AUCs, with intervals and a verdict.

    `label`, `predicted`, `group`, `scores`, `text`, `cluster` and `baseline` are each the name of a
    column of `data`, or values in the order of the rows. A list of names or a DataFrame as `group`
    gives intersections. The term AUCs need `scores` (higher for the class `positive`), `text` and
    `terms`. With `threshold`, the scores stand in for `predicted`. With `limit`, the result has a
    `gate`. Raises `UserError` for input that cannot be read with certainty.
    """
    if isinstance(terms, str):
        raise UserError("terms: give a list of terms, not one text.")
    given = {"label": label, "predicted": predicted, "scores": scores, "text": text}
    given |= {"cluster": cluster, "baseline": baseline}
    require_one_order([data, *given.values(), group])
    columns = {
        key: column_of(data, column, key) for key, column in given.items() if column is not None
    }
    if not columns:
        raise UserError("Give `label` and `predicted`, or `scores`.")
    groups = [column_of(data, column, "group") for column in _group_columns(data, group)]
    first, rows = next((key, values.index) for key, values in columns.items())
    for key, values in [*columns.items(), *(("group", column) for column in groups)]:
        if len(values) != len(rows):
            raise UserError(f"{key} has {len(values):,} values, and {first} {len(rows):,}.")
    used = [*given.values(), *_group_columns(data, group)]
    predictions = Predictions(
        **columns,
        groups=pd.DataFrame(dict(enumerate(groups)), index=rows),
        others=_linking_columns(data, len(rows), {one for one in used if isinstance(one, str)}),
    )
    positive = None if positive is None else str(positive)
    asked = Request(positive=positive, terms=terms, threshold=threshold, limit=limit)
    return audit_predictions(predictions, asked)


def _linking_columns(data: Any, rows: int, used: set[str]) -> dict[str, "pd.Series[str]"]:
    if not isinstance(data, pd.DataFrame) or len(data) != rows:
        return {}
    return {
        key: values.astype("str").reset_index(drop=True)
        for name, values in data.items()
        if (key := str(name).strip().lower()) in (*TEXT_NAMES, *ID_NAMES) and name not in used
    }


def _group_columns(data: pd.DataFrame | None, group: Any) -> list[Any]:
    if isinstance(group, pd.DataFrame):
        return [values for _, values in group.items()]
    if data is not None and isinstance(group, list | tuple) and len(group) != len(data):
        return list(group)
    return [] if group is None else [group]
