"""Treat "Female", "female " and "FEMALE", or "1" and "1.0", as one label or group."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

# Matched as text, because float() would also merge "01" with "1" and long ids with each other.
_WHOLE_NUMBER_WITH_DECIMALS = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
_LOOSE_MARKS = re.compile(r"(?<=[^\W\d])[\s_-]+(?=[^\W\d])|[.,;]+$")
# What R, pandas, databases and spreadsheets write for a missing value, as `match_key` gives it.
MISSING_MARKS = {"na", "n/a", "#n/a", "nan", "<na>", "null", "\\n"}


def match_key(value: str) -> str:
    """A key that ignores case, outer spaces, Unicode normal form and a whole number's ".0"."""
    decomposed = unicodedata.normalize("NFKD", value)
    return unicodedata.normalize("NFKC", _tidy(decomposed).casefold())


def unify_spellings(values: pd.Series) -> pd.Series:
    """Replace each value by the commonest spelling of its `match_key`; blank becomes missing.

    Equally common spellings are taken in code point order, so row order has no effect.
    """
    texts = values.astype("str")
    counts = texts.value_counts()
    tidy_counts: Counter[str] = Counter()
    for spelling, count in zip(counts.index, counts, strict=True):
        tidy_counts[_tidy(spelling)] += count

    commonest: dict[str, str] = {}
    for spelling in sorted(tidy_counts, key=lambda tidy: (-tidy_counts[tidy], tidy)):
        commonest.setdefault(match_key(spelling), spelling)

    replacements = {spelling: commonest[match_key(spelling)] or None for spelling in counts.index}
    return texts.map(replacements).astype("str")


def as_ids(values: "pd.Series[str]") -> "pd.Series[str]":
    """Like `match_key`, for a million different values."""
    ids = values.str.strip().str.lower().str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)
    return ids.mask(ids.isin(["", *MISSING_MARKS]))


def as_numbers(values: "pd.Series[str]") -> "pd.Series[float]":
    """NaN for what is no number. A comma is a decimal mark, unless it could mark thousands."""
    commas = values[values.str.fullmatch(r"[+-]?\d+,\d+")]
    if not commas.str.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}").all():
        values = values.mask(values.index.isin(commas.index), commas.str.replace(",", "."))
    numbers = pd.to_numeric(values, errors="coerce").astype(float)
    return numbers.where(np.isfinite(numbers))


def without_missing_marks(values: "pd.Series[str]") -> "pd.Series[str]":
    """For a column of numbers, where "NA" can only mean a missing one."""
    return values.mask(values.str.strip().str.lower().isin(MISSING_MARKS))


def doubts(names: Iterable[str], map_key: str) -> Iterator[str]:
    """About classes or groups that are kept as they stand, but may be slips."""
    seen: dict[str, str] = {}
    for name in sorted(names):
        key = match_key(name)
        if key in MISSING_MARKS:
            yield (
                f"{name!r} is read as a value. If it means a missing one, "
                f'set `{map_key}: {{{json.dumps(name)}: ""}}`.'
            )
        elif (other := seen.setdefault(_LOOSE_MARKS.sub("", key), name)) != name:
            yield f"{other!r} and {name!r} are kept apart. `{map_key}` can merge them."


def _tidy(value: str) -> str:
    stripped = value.strip()
    whole_number = _WHOLE_NUMBER_WITH_DECIMALS.fullmatch(stripped)
    return whole_number[1] if whole_number else stripped
