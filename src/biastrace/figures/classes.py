"""F1 and EO of each class (Leteno et al. 2023, Figure 3)."""

from collections.abc import Iterator

import pandas as pd

from biastrace.figures.canvas import (
    Drawing,
    Tables,
    add_legend,
    dodge,
    groups_of,
    height_for,
    look,
    mean_and_range,
    name_rows,
    panels,
)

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
    names, scores = classes_by_ratio(classes), defined_scores(classes)
    order = [key for key, _ in groups_of(classes, "model", "variant")]
    for (method,), of_method in groups_of(classes, "method"):
        series = groups_of(of_method, "model", "variant")
        figure, axes = panels(len(scores), height=height_for(len(names), len(series)), sharey=True)
        for axis, (column, title) in zip(axes, scores.items(), strict=True):
            for index, (key, runs) in enumerate(series):
                values = runs.pivot(index="label", columns="seed", values=column).loc[list(names)]
                offset, style = dodge(index, len(series)), look(order.index(key))
                mean_and_range(axis, values, offset, label=", ".join(key), **style)
            axis.set_xlabel(title)
            # One scale for all methods, so that their figures compare.
            low, high = 0 if column == "eo" else classes[column].min(), classes[column].max()
            margin = max(0.01, 0.04 * (high - low))
            axis.set_xlim(low - margin, high + margin)
        name_rows(axes[0], names.values())
        add_legend(figure)
        reading = "Marks are means over seeds on the test rows, and lines their range."
        if "eo" in scores:
            reading += (
                " Classes are sorted by the ratio of their smallest group to their largest, in "
                "brackets, so the most lopsided come first. Small classes show some EO by chance."
            )
        yield Drawing(
            name=f"classes.{method}",
            section="classes",
            title=f"{' and '.join(score.upper() for score in scores)} by class: {method}",
            reading=reading,
            figure=figure,
        )
