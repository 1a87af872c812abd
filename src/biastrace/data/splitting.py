"""Dividing rows into splits."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

SPLITS = ("train", "validation", "test")


def assign_splits(rows: pd.DataFrame, shares: Mapping[str, float], seed: int) -> "pd.Series[str]":
    """A split for each row, stratified by label and group, with equal texts kept together.

    The order of the rows does not matter. A stratum too small to share goes to the first of
    `shares`.
    """
    hashes = pd.util.hash_pandas_object(rows["text"], index=False, hash_key=f"{seed:016d}"[-16:])
    keyed = rows[["label", "group"]].assign(text=hashes)
    # A text that occurs under several labels or groups counts under the first of them.
    texts = keyed.sort_values(["text", "label", "group"]).drop_duplicates("text")
    texts["rows"] = texts["text"].map(hashes.value_counts())
    strata = texts.groupby(["label", "group"], dropna=False)["rows"]
    position = (strata.cumsum() - texts["rows"] / 2) / strata.transform("sum")
    # 0.7 + 0.2 falls just short of 0.9, which would leave a stratum of five without a test row.
    bounds = np.cumsum(list(shares.values()))[:-1].round(12)
    names = np.array(list(shares))[np.searchsorted(bounds, position)]
    first_text = strata.cumcount().to_numpy() == 0
    names[first_text] = next(iter(shares))
    return hashes.map(pd.Series(names, index=texts["text"].to_numpy())).astype("str")


def texts_in_several_splits(rows: pd.DataFrame) -> int:
    return int((rows.drop_duplicates(["text", "split"])["text"].value_counts() > 1).sum())
