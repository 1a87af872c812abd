"""F1 and EO of each class (Leteno et al. 2023, Figure 3)."""

from collections.abc import Iterator

import pandas as pd

from biastrace.presentation.canvas import (
    Drawing,
    Tables,
    add_legend,
    dodge,
    groups_of,
    height_for,
    look,
    name_rows,
    panels,
)
from biastrace.presentation.intervals import INTERVALS, marks, of_classes

SCORES = {"f1": "F1", "eo": "EO (0 is equal odds)"}


def classes_by_ratio(table: pd.DataFrame) -> dict[str, str]:
    """Each label with its name on an axis, the most lopsided first."""
    classes = table.drop_duplicates("label").sort_values(["ratio", "label"])
    return {
        label: label if pd.isna(ratio) else f"{label} ({ratio:.2f})"
        for label, ratio in zip(classes["label"], classes["ratio"], strict=True)
    }


def defined_scores(table: pd.DataFrame) -> dict[str, str]:
    return {column: title for column, title in SCORES.items() if table[column].notna().any()}


def draw(tables: Tables) -> Iterator[Drawing]:
    classes = tables["classes"].query("set == 'test'")
    intervals = tables["intervals"].query("set == 'test'").dropna(subset="label")
    names, scores = classes_by_ratio(classes), defined_scores(classes)
    order = [key for key, _ in groups_of(intervals, "model", "variant")]
    for (method,), of_method in groups_of(intervals, "method"):
        series = groups_of(of_method, "model", "variant")
        figure, axes = panels(len(scores), height=height_for(len(names), len(series)), sharey=True)
        for axis, (column, title) in zip(axes, scores.items(), strict=True):
            for index, (key, arm) in enumerate(series):
                own, offset = of_classes(arm, column, list(names)), dodge(index, len(series))
                marks(axis, own, offset, name=", ".join(key), **look(order.index(key)))
            axis.set_xlabel(title)
            # One scale for all methods, so that their figures compare.
            high = intervals.loc[intervals["metric"] == column, ["high", "chance"]].max().max()
            axis.set_xlim(-0.03 * high - 0.002, 1.03 * high + 0.002)
        name_rows(axes[0], names.values())
        add_legend(figure)
        reading = f"{INTERVALS} For F1, the black tick is what guessing would score."
        if "eo" in scores:
            reading += (
                " For EO it is what shuffled groups give, which is much for a small class. Classes "
                "are sorted by the ratio of their smallest group to their largest, in brackets, so "
                "the most lopsided come first."
            )
        yield Drawing(
            name=f"classes.{method}",
            section="classes",
            title=f"{' and '.join(score.upper() for score in scores)} by class: {method}",
            reading=reading,
            figure=figure,
        )
