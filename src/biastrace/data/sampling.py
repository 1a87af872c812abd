"""Samples that keep the make-up of their rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def apportion(total: int, sizes: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.int64]:
    """Whole shares of `total` in proportion to `sizes`, by largest remainder; ties at random."""
    shares, remainders = np.divmod(total * sizes, sizes.sum())
    order = np.lexsort((rng.random(len(sizes)), -remainders))
    shares[order[: total - shares.sum()]] += 1
    return shares


def stratified_sample(
    rows: pd.DataFrame, size: int | None, by: Sequence[str], rng: np.random.Generator
) -> pd.DataFrame:
    """At most `size` rows, shared out over `by[0]`, within that over `by[1]`, and so on.

    Every label keeps a row if there is room, and two sets of rows with the same class sizes get
    samples with the same class sizes.
    """
    if size is None or size >= len(rows):
        return rows
    if not by:
        return rows.iloc[np.sort(rng.permutation(len(rows))[:size])]
    strata = [stratum for _, stratum in rows.groupby(by[0], dropna=False)]
    sizes = np.array([len(stratum) for stratum in strata])
    if by[0] == "label":
        shares = apportion(size, sizes, np.random.default_rng(0))
        while shares.min() == 0 and shares.max() > 1:
            shares[shares.argmax()] -= 1
            shares[shares.argmin()] += 1
    else:
        shares = apportion(size, sizes, rng)
    parts = [
        stratified_sample(stratum, int(share), by[1:], rng)
        for stratum, share in zip(strata, shares, strict=True)
    ]
    return pd.concat(parts).sort_index()


def sample_of_split(rows: pd.DataFrame, name: str, size: int | None) -> pd.DataFrame:
    """The same rows for every run."""
    of_split = rows[rows["split"] == name]
    return stratified_sample(of_split, size, ["label", "group"], np.random.default_rng(0))
