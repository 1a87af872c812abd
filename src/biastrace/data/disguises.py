"""Values that pass for classes or groups, but are shares, measurements, gaps or totals."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from biastrace.core.errors import UserError, listing
from biastrace.data.spelling import as_numbers, match_key, without_missing_marks

WITHHELD = "-1"
HALF = 0.5
_FEWEST_SHARES = 4
_MOST_NUMBERED_GROUPS = 12
_FEWEST_ROWS_OF_A_TOTAL = 10
# Fewer rows can have one group in each class by chance.
_FEWEST_ROWS_OF_A_COPY = 20


def distinct_numbers(values: "pd.Series[str]") -> "pd.Series[float] | None":
    """None unless all that are not missing are numbers."""
    distinct = without_missing_marks(pd.Series(values.dropna().unique(), dtype="str")).dropna()
    numbers = as_numbers(distinct.str.strip())
    return numbers.drop_duplicates() if len(numbers) and numbers.notna().all() else None


def are_shares(values: "pd.Series[str]") -> bool:
    """As of the raters who said yes. The three values 0, 0.5 and 1 may well be classes."""
    numbers = distinct_numbers(values)
    if numbers is None:
        return False
    return len(numbers) >= _FEWEST_SHARES and bool(numbers.between(0, 1).all())


def are_measurements(values: "pd.Series[str]") -> bool:
    """Such as ages, of which each would be a tiny group."""
    numbers = distinct_numbers(values)
    return numbers is not None and len(numbers) > _MOST_NUMBERED_GROUPS


def in_bands(values: "pd.Series[str]", name: str, cuts: Sequence[float]) -> "pd.Series[str]":
    """A cut belongs to the band above it. One cut of shares gives `name` and `not name`."""
    values, cuts = without_missing_marks(values).str.strip(), sorted(set(cuts))
    numbers = as_numbers(values)
    if len(wrong := values[values.notna() & numbers.isna()]):
        raise UserError(f"Bands take numbers, but {name!r} holds {listing(wrong.unique(), 3)}.")
    names = [f"{name} {low:g} to under {high:g}" for low, high in pairwise(cuts)]
    names = [f"{name} under {cuts[0]:g}", *names, f"{name} {cuts[-1]:g} or more"]
    if len(cuts) == 1 and numbers.dropna().between(0, 1).all():
        names = [f"not {name}", name]
    bands = np.array(names, dtype=object)[np.searchsorted(cuts, numbers.fillna(0), side="right")]
    return pd.Series(bands, index=values.index, dtype="str").where(numbers.notna())


def may_mean_withheld(classes: Iterable[str]) -> bool:
    """Whether -1 stands beside classes that are counted from 0."""
    keys = set(map(match_key, classes))
    return {WITHHELD, "0", "1"} <= keys and all(key.isdecimal() for key in keys - {WITHHELD})


def withheld_rows(labels: "pd.Series[str]", parts: "pd.Series[str]") -> "pd.Series[bool]":
    """Those of the files or splits that have only the label -1, which no other has."""
    is_marked = labels.str.fullmatch(r"\s*-1(\.0+)?\s*")
    shares = is_marked[labels.notna()].groupby(parts).mean()
    has_classes = (labels[~is_marked].groupby(parts).nunique() > 1).any()
    return is_marked & bool(has_classes and shares.isin([0, 1]).all())


def ends_in_total(values: "pd.Series[str]") -> bool:
    """Whether the last value is like no other, and is their sum, mean or count."""
    values = values.dropna()
    if len(values) <= _FEWEST_ROWS_OF_A_TOTAL:
        return False
    (last,), others = as_numbers(values[-1:].str.strip()), values[:-1]
    if np.isnan(last) or others.eq(values.iloc[-1]).any():
        return False
    counts = others.value_counts()
    numbers = as_numbers(pd.Series(counts.index, dtype="str").str.strip()).to_numpy()
    total = float(numbers @ counts.to_numpy())
    # A mean stands out only from whole numbers.
    mean = total / len(others) if (numbers % 1 == 0).all() and last % 1 else np.nan
    is_total = np.isclose(last, [total, len(others)], rtol=1e-6).any() or abs(last - mean) < 0.006
    return bool(is_total and last not in numbers)


def refuse_copied_label(groups: "pd.Series[str]", labels: "pd.Series[str]") -> None:
    is_copy = groups.nunique() > 1 and groups.groupby(labels).nunique().max() == 1
    if is_copy and groups.count() >= _FEWEST_ROWS_OF_A_COPY:
        raise UserError(
            "The group is the label, or a copy of it: each class has rows of one group alone, so "
            "no number of rows could show a gap. Name another column as the group."
        )
