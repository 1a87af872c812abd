"""The training rows of a variant (Leteno et al. 2023, section 4.1)."""

import numpy as np
import pandas as pd

from biastrace.core.errors import UserError
from biastrace.core.seeds import random_stream
from biastrace.data.sampling import apportion, stratified_sample


def variant_rows(rows: pd.DataFrame, *, variant: str, seed: int) -> pd.DataFrame:
    """With m the size of a class's smallest group among the training rows:

    `balanced` takes m rows of each group; `imbalanced` takes the same total at the class's own
    group ratio; `original` takes all rows, those without a group too.
    """
    chosen = rows[rows["split"] == "train"]
    if variant != "original":
        rng = random_stream(seed, variant, "subsample")
        cells = chosen.groupby(["label", "group"])
        parts = []
        for label, sizes in balanceable_counts(rows).iterrows():
            total = int(sizes.min()) * len(sizes)
            ratio = np.ones(len(sizes), np.int64) if variant == "balanced" else sizes.to_numpy()
            for group, size in zip(sizes.index, apportion(total, ratio, rng), strict=True):
                parts.append(cells.get_group((label, group)).sample(size, random_state=rng))
        chosen = pd.concat(parts).sort_index()
    return chosen


def capped(rows: pd.DataFrame, max_rows: int | None, *, variant: str, seed: int) -> pd.DataFrame:
    """`train.max_rows`, applied after the variant."""
    rng = random_stream(seed, variant, "cap")
    return stratified_sample(rows, max_rows, ["label", "group"], rng)


def balanceable_counts(rows: pd.DataFrame) -> pd.DataFrame:
    """Training rows by class and group. Raises if a cell is empty."""
    training = rows[rows["split"] == "train"]
    counts = pd.crosstab(training["label"], training["group"]).reindex(
        index=sorted(rows["label"].unique()),
        columns=sorted(rows["group"].dropna().unique()),
        fill_value=0,
    )
    empty = [
        f"class {counts.index[row]!r} has no training row of group {counts.columns[column]!r}"
        for row, column in np.argwhere(counts.to_numpy() == 0)
    ]
    if empty:
        more = f" (and {len(empty) - 3} more)" if len(empty) > 3 else ""
        raise UserError(
            f"The groups cannot be balanced: {'; '.join(empty[:3])}{more}. Add such rows, merge "
            "the class into another with `data.label_map`, or use `variants: [original]`."
        )
    return counts
