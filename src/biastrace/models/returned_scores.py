"""What a user's function returns for a list of texts, as one table of checked probabilities."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from biastrace.core.errors import UserError

_SHAPES = (
    "Return a probability for each text, a row of probabilities for each, or what a transformers "
    "pipeline returns with top_k=None."
)
_ROUNDING = 1e-6


def read_returned(returned: Any, texts: Sequence[str]) -> pd.DataFrame:
    """[text, label], with gaps where a text came with its best labels alone."""
    if isinstance(returned, Iterator):
        returned = list(returned)
    try:
        table, named = _table(returned)
    except (TypeError, ValueError, KeyError, AttributeError) as error:
        raise UserError(f"The model returned {_brief(returned)}. {_SHAPES}") from error
    if len(table) != len(texts) or table.columns.empty or table.columns.has_duplicates:
        raise UserError(
            f"The model was given {len(texts):,} texts, and returned scores of the shape "
            f"{table.shape}. {_SHAPES}"
        )
    values = table.to_numpy()
    for wrong, remedy in [
        (named & ~np.isfinite(values), "Every text needs a score that is a number."),
        (
            (values < -_ROUNDING) | (values > 1 + _ROUNDING),
            "Scores must be probabilities, from 0 to 1: put logits through a softmax or a sigmoid.",
        ),
    ]:
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            raise UserError(
                f"The model returned {values[row, column]:g} for the text {texts[row]!r}. {remedy}"
            )
    return table.clip(0, 1)


def _table(returned: Any) -> tuple[pd.DataFrame, Any]:
    """Also which of its cells were given."""
    if isinstance(returned, list | tuple) and returned and _has_labels(returned[0]):
        rows = [_by_label(row) for row in returned]
        # A pipeline sorts each text's labels by score, so their order says nothing.
        labels = sorted({label for row in rows for label in row})
        given = np.array([[label in row for label in labels] for row in rows])
        return pd.DataFrame(rows, columns=labels, dtype=float), given
    if isinstance(returned, Mapping):
        returned = pd.DataFrame({label: _array(values) for label, values in returned.items()})
    values = _array(returned)
    if values.ndim not in (1, 2):
        raise ValueError(values.shape)
    table = pd.DataFrame(values, columns=getattr(returned, "columns", None)).rename(columns=str)
    return table, np.ones(table.shape, bool)


def _array(values: Any) -> Any:
    if hasattr(values, "detach"):
        values = values.detach().cpu().double()
    found = np.asarray(values)
    if found.dtype.kind in "SU" or any(isinstance(one, str) for one in found.flat[:1]):
        # Class names such as "0" and "1" would otherwise pass for scores.
        raise TypeError(found.dtype)
    return found.astype(np.float64)


def _has_labels(row: Any) -> bool:
    return isinstance(row[0] if isinstance(row, list | tuple) and row else row, Mapping)


def _by_label(row: Any) -> dict[str, float]:
    if not isinstance(row, Mapping):
        pairs: Any = ((entry["label"], entry["score"]) for entry in row)
    elif "label" in row and "score" in row:
        pairs = [(row["label"], row["score"])]
    elif "labels" in row and "scores" in row:
        pairs = zip(row["labels"], row["scores"], strict=True)
    else:
        pairs = row.items()
    return {str(label): float(score) for label, score in pairs}


def _brief(returned: Any) -> str:
    if shape := getattr(returned, "shape", None):
        return f"values of the shape {tuple(shape)} and type {getattr(returned, 'dtype', 'mixed')}"
    shown = repr(returned)
    return shown if len(shown) <= 80 else f"{shown[:77]}..."
