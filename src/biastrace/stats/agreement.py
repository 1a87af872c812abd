"""How far rankings from different seeds agree."""

from itertools import combinations

import numpy as np
import pandas as pd


def rank_agreement(values: pd.DataFrame, top: int) -> tuple[float, float]:
    """Means over pairs of columns: Spearman's ρ, and the share in common of the `top` lowest rows.

    A row that a column lacks is left out of that column's pairs. NaN with a single column.
    """
    pairs = list(combinations(range(values.shape[1]), 2))
    if not pairs or values.empty:
        return np.nan, np.nan
    correlations = values.corr("spearman").to_numpy()
    lowest = [set(column.dropna().nsmallest(top).index) for _, column in values.items()]
    shared = [len(lowest[a] & lowest[b]) / max(1, len(lowest[a]), len(lowest[b])) for a, b in pairs]
    return float(pd.Series([correlations[pair] for pair in pairs]).mean()), float(np.mean(shared))
