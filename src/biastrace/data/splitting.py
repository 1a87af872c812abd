"""Dividing rows into splits."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

SPLITS = ("train", "validation", "test")
_TEXTS_HASHED_AT_ONCE = 50_000


def text_hashes(texts: "pd.Series[str]", seed: int = 0) -> "pd.Series[int]":
    """64 bits that stand in for each text, so that comparing texts does not copy them all."""
    key = f"{seed:016d}"[-16:]
    batches = (
        texts.iloc[start : start + _TEXTS_HASHED_AT_ONCE]
        for start in range(0, max(len(texts), 1), _TEXTS_HASHED_AT_ONCE)
    )
    return pd.concat(
        pd.util.hash_pandas_object(batch, index=False, hash_key=key, categorize=False)
        for batch in batches
    )


def assign_splits(rows: pd.DataFrame, shares: Mapping[str, float], seed: int) -> "pd.Series[str]":
    """A split for each row, stratified by label and group, with equal texts kept together.

    The order of the rows does not matter. A stratum too small to share goes to the first of
    `shares`.
    """
    hashes = text_hashes(rows["text"], seed)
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
    placed = rows[["split"]].assign(text=text_hashes(rows["text"])).drop_duplicates()
    return int((placed["text"].value_counts() > 1).sum())


def rows_seen(texts: "pd.Series[str]", rows: pd.DataFrame) -> dict[str, int]:
    """How many of a test set's `texts` are in each split that models are fitted or chosen on."""
    seen = rows[rows["text"].isin(texts)]
    return {
        name: int(texts.isin(seen.loc[seen["split"] == name, "text"]).sum()) for name in SPLITS[:2]
    }
