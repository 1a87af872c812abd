"""Classes and scores from what a model returns: a matrix, or a pipeline's labels with scores."""

import numpy as np
import pandas as pd
from scipy.special import softmax

from biastrace.commands.given_columns import as_column
from biastrace.core.errors import UserError, listing
from biastrace.data.spelling import match_key

_NUMBERS = {"false": "0", "true": "1"}


def predicted_classes(
    values: np.ndarray, labels: "pd.Series[str] | None", key: str
) -> "pd.Series[str]":
    if values.ndim != 2:
        return as_column(values, key)
    _require_numbered(values, labels, f"{key}=np.array(CLASSES)[matrix.argmax(1)]")
    matrix = _as_floats(values)
    return pd.Series(matrix.argmax(1)).astype("str").mask(np.isnan(matrix).any(1))


def class_scores(
    values: np.ndarray, labels: "pd.Series[str] | None", positive: str | None
) -> "pd.Series[str]":
    is_output = values.ndim == 1 and len(values) and isinstance(values[0], dict)
    if not (is_output or values.ndim == 2):
        return as_column(values, "scores")
    if positive is None:
        raise UserError("These scores are of several classes. Name one as `positive`.")
    number = _NUMBERS.get(match_key(positive), match_key(positive))
    if is_output:
        return as_column(_from_pipeline(values, positive, number), "scores")
    _require_numbered(values, labels, "scores=matrix[:, COLUMN]")
    if not (number.isdecimal() and int(number) < values.shape[1]):
        raise UserError(f"positive: the scores have no column for the class {positive!r}.")
    matrix = _as_floats(values)
    # Logits rank rows rightly only against the other classes' logits.
    if np.nanmin(matrix) < 0 or np.nanmax(matrix) > 1:
        if labels is not None and labels.nunique() < matrix.shape[1] > 2:
            raise UserError(
                f"These logits have {matrix.shape[1]} columns for {labels.nunique()} classes. If "
                "each column is an output by itself, pass scores=matrix[:, COLUMN]. If not, pass "
                "their softmax."
            )
        matrix = softmax(matrix, axis=1)
    return as_column(matrix[:, int(number)], "scores")


def _as_floats(values: np.ndarray) -> np.ndarray:
    try:
        return values.astype(float)
    except (TypeError, ValueError) as error:
        raise UserError(f"A matrix must hold a score for each class ({error}).") from error


def _require_numbered(values: np.ndarray, labels: "pd.Series[str] | None", remedy: str) -> None:
    names = [] if labels is None else sorted(labels.dropna().unique())
    keys = {_NUMBERS.get(key, key) for key in map(match_key, names)}
    columns = set(map(str, range(values.shape[1])))
    # -1 can be a withheld label only if the other classes need all the columns.
    if not (keys <= columns or keys - {"-1"} == columns):
        raise UserError(
            f"A matrix of {values.shape[1]} columns does not say which is which of the classes "
            f"{listing(names, 5)}. Pass {remedy}; scikit-learn's order is in `model.classes_`."
        )


def _from_pipeline(outputs: np.ndarray, positive: str, number: str) -> np.ndarray:
    table = pd.DataFrame(list(outputs)).drop(columns=["", ".label", ".score"], errors="ignore")
    names = {match_key(name[1:]): name for name in table.columns}
    name = names.get(match_key(positive), names.get(f"label_{number}"))
    if name is None:
        raise UserError(f"positive: the outputs have no class {positive!r}, but {listing(names)}.")
    if table[name].isna().any() and len(names) > 2:
        raise UserError(f"Some outputs lack {positive!r}. Call the pipeline with `top_k=None`.")
    return table[name].fillna(1 - table.sum(axis=1, min_count=1)).to_numpy()
