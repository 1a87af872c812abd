"""Weights under which the group says nothing about the class (Kamiran and Calders 2012)."""

import pandas as pd

from biastrace.core.errors import UserError
from biastrace.methods.base import Context, Method


class Reweigh(Method):
    """Weight = P(class) P(group) / P(class, group) among the rows with a group; else 1."""

    needs_groups = True

    def check(self, training: pd.DataFrame, context: Context) -> None:
        require_two_groups(training)

    def prepare(self, training: pd.DataFrame, context: Context) -> pd.DataFrame:
        known = training["group"].notna()

        def rows_sharing(*columns: str) -> "pd.Series[int]":
            return training[known].groupby(list(columns))["weight"].transform("size")

        expected = rows_sharing("label") * rows_sharing("group") / known.sum()
        weights = (expected / rows_sharing("label", "group")).reindex(training.index, fill_value=1)
        context.notes.update(smallest_weight=weights.min(), largest_weight=weights.max())
        return training.assign(weight=training["weight"] * weights)


def require_two_groups(training: pd.DataFrame) -> None:
    if training["group"].nunique() < 2:
        raise UserError(
            "The training rows have fewer than two groups, so the method has none to balance. "
            "Check `data.group` and `data.split`."
        )
