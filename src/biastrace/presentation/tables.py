"""The parts of the summary tables that figures and views take."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

Tables = Mapping[str, pd.DataFrame]

_SCORES = {"f1": "F1", "eo": "EO (0 is equal odds)"}


def groups_of(table: pd.DataFrame, *columns: str) -> list[tuple[tuple[Any, ...], pd.DataFrame]]:
    """In the order of the table, which is that of the study."""
    return list(table.groupby(list(columns), sort=False))


def classes_by_ratio(table: pd.DataFrame) -> dict[str, str]:
    """Each label with its name on an axis, the most lopsided first."""
    classes = table.drop_duplicates("label").sort_values(["ratio", "label"])
    return {
        label: label if pd.isna(ratio) else f"{label} ({ratio:.2f})"
        for label, ratio in zip(classes["label"], classes["ratio"], strict=True)
    }


def defined_scores(table: pd.DataFrame) -> dict[str, str]:
    return {column: title for column, title in _SCORES.items() if table[column].notna().any()}
