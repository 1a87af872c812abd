"""Shares of an effect, and the heads that have them, as text."""

from collections.abc import Iterable, Sequence

import numpy as np

from biastrace.evaluation.verdicts.wording import names
from biastrace.presentation.views import UNDEFINED

_MOST_HEADS_NAMED = 14


def share_text(share: float, low: float = np.nan, high: float = np.nan) -> str:
    return f"{share:z.0%}" + f" ({low:z.0%} to {high:z.0%})" * (not np.isnan(low))


def share_cell(share: float, low: float = np.nan, high: float = np.nan) -> str:
    if np.isnan(share):
        return UNDEFINED
    return f"{share:z.1%}" + f"\n{low:z.1%} to {high:z.1%}" * (not np.isnan(low))


def head_names(heads: Iterable[Sequence[int]]) -> str:
    """Head 11 of layer 5 is 5.11."""
    return names([f"{layer}.{head}" for layer, head in heads], _MOST_HEADS_NAMED)
