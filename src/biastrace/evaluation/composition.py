"""What the data is made of."""

import numpy as np
import pandas as pd

from biastrace.evaluation.clusters import cluster_codes
from biastrace.stats.classification import Codes
from biastrace.stats.fairness import GroupedRows

FEWEST_ROWS, FEWEST_CLUSTERS = 20, 5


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


def clusters_of(rows: pd.DataFrame) -> Codes | None:
    return cluster_codes(rows["cluster"].to_numpy(np.int64)) if "cluster" in rows else None


def too_small(group: Codes, cluster: Codes | None) -> dict[int, int]:
    """The groups that cannot be judged, each with its number of clusters."""
    rows = units = np.bincount(group[group >= 0])
    if cluster is not None:
        units = np.bincount(
            np.unique((cluster * len(rows) + group)[group >= 0]) % max(len(rows), 1)
        )
    small = np.flatnonzero((rows < FEWEST_ROWS) | (units < FEWEST_CLUSTERS))
    return {int(code): int(units[code]) for code in small}


def grouped_rows(rows: pd.DataFrame, labels: list[str], *, all_groups: bool = False) -> GroupedRows:
    """Gaps are between the groups that can be judged, unless those are fewer than two."""
    (group, names), cluster = pd.factorize(rows["group"], sort=True), clusters_of(rows)
    small = list(too_small(group, cluster))
    return GroupedRows(
        true=class_codes(rows["label"], labels),
        group=group,
        classes=len(labels),
        cluster=cluster,
        left_out=() if all_groups or len(names) - len(small) < 2 else small,
    )
