"""What the data is made of."""

import numpy as np
import pandas as pd

from biastrace.stats.classification import Codes
from biastrace.stats.fairness import GroupedRows


def class_composition(rows: pd.DataFrame) -> pd.DataFrame:
    """By label: `share` of all rows, and `ratio` of the class's smallest group to its largest."""
    share = rows["label"].value_counts(normalize=True).sort_index()
    sizes = pd.crosstab(rows["label"], rows["group"])
    ratio = np.nan if sizes.empty else sizes.min(axis=1) / sizes.max(axis=1)
    return pd.DataFrame({"share": share, "ratio": ratio}).rename_axis("label")


def class_codes(names: "pd.Series[str]", labels: list[str]) -> Codes:
    which, distinct = pd.factorize(names, use_na_sentinel=False)
    codes: Codes = pd.Index(labels).get_indexer(pd.Index(list(distinct)))[which]
    if (codes < 0).any():
        raise ValueError(f"{names[codes < 0].iloc[0]!r} is not among the classes {labels}")
    return codes


def grouped_rows(rows: pd.DataFrame, labels: list[str]) -> GroupedRows:
    return GroupedRows(
        true=class_codes(rows["label"], labels),
        group=pd.factorize(rows["group"], sort=True)[0],
        classes=len(labels),
    )
