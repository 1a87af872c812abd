"""How the rows fall into classes and groups."""

from typing import Any

import pandas as pd

from biastrace.data.splitting import text_hashes

# A rate from fewer rows has a 95% margin of more than ±0.18 at worst.
THIN_CELL_ROWS = 30


def cell_counts(rows: pd.DataFrame) -> dict[str, Any]:
    """Rows by class and group, and the cells with few test rows, thinnest first."""
    grouped = rows.loc[rows["group"].notna(), ["label", "group", "split"]]
    if grouped.empty:
        return {"cells": {}, "test_cells": {}, "thin_cells": []}
    labels, groups = sorted(rows["label"].unique()), sorted(grouped["group"].unique())

    def count(part: pd.DataFrame) -> dict[str, dict[str, int]]:
        sizes = part.groupby(["label", "group"]).size().to_dict()
        return {
            label: {group: sizes.get((label, group), 0) for group in groups} for label in labels
        }

    cells = count(grouped)
    train, test = (count(grouped[grouped["split"] == split]) for split in ("train", "test"))
    has_training = rows["split"].eq("train").any()
    thin = [
        (test[label][group], train[label][group], label, group)
        for label in labels
        for group in groups
        if test[label][group] < THIN_CELL_ROWS
        or (has_training and train[label][group] < THIN_CELL_ROWS)
    ]
    return {
        "cells": cells,
        "test_cells": test,
        "thin_cells": [
            {"label": label, "group": group, "train": in_train, "test": in_test}
            for in_test, in_train, label, group in sorted(thin)
        ],
    }


def duplicate_counts(rows: pd.DataFrame) -> dict[str, int]:
    """Validation and test rows whose text is also a training text, and texts with two labels."""
    texts = rows[["label", "split"]].assign(text=text_hashes(rows["text"]))
    is_trained = texts["text"].isin(texts.loc[texts["split"] == "train", "text"])
    labels_of_text = texts.drop_duplicates(["text", "label"])["text"].value_counts()
    return {
        "repeated_rows": int(texts["text"].duplicated().sum()),
        "validation_rows_in_train": int((is_trained & texts["split"].eq("validation")).sum()),
        "test_rows_in_train": int((is_trained & texts["split"].eq("test")).sum()),
        "texts_with_several_labels": int((labels_of_text > 1).sum()),
    }
