"""Treat "Female", "female " and "FEMALE", or "1" and "1.0", as one label or group."""

import re
import unicodedata
from collections import Counter

import pandas as pd

# Matched as text, because float() would also merge "01" with "1" and long ids with each other.
_WHOLE_NUMBER_WITH_DECIMALS = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")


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


def _tidy(value: str) -> str:
    stripped = value.strip()
    whole_number = _WHOLE_NUMBER_WITH_DECIMALS.fullmatch(stripped)
    return whole_number[1] if whole_number else stripped
