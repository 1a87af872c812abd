"""Means with their intervals: a line for each class, group or term, or a curve over layers."""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from biastrace.presentation.canvas import panels, shorten

INTERVALS = "Marks are means over seeds, and lines their 95% intervals over seeds and test rows."
DISTANCE_TITLES = {
    "js": "JS divergence of attention (bits)",
    "svcca": "SVCCA distance of hidden states",
    "cka": "1 − CKA of hidden states",
}


def row_panels(count: int, names: Collection[str], series: int = 1) -> tuple[Figure, list[Axes]]:
    figure, axes = panels(count, height=height_for(len(names), series), sharey=True)
    name_rows(axes[0], names)
    return figure, axes


def height_for(rows: int, series: int = 1) -> float:
    """Of a panel with one line of marks for each of `rows`."""
    return min(40.0, 1.3 + rows * max(0.22, 0.09 * series + 0.1))


def name_rows(axis: Axes, names: Iterable[str]) -> None:
    shown = [shorten(name) for name in names]
    axis.set_yticks(range(len(shown)), shown)
    axis.set_ylim(len(shown) - 0.5, -0.5)


def marks(
    axis: Axes, table: pd.DataFrame, offset: float = 0.0, *, chance: bool = True, **style: Any
) -> None:
    """One line for each row of a part of the `intervals` table."""
    places = np.arange(len(table)) + offset
    axis.hlines(places, table["low"], table["high"], color=style["color"], lw=1.2)
    axis.plot(table["estimate"], places, ls="none", markersize=4.5, **style)
    if chance:
        chance_marks(axis, table["chance"], places)


def chance_marks(axis: Axes, x: Any, y: Any, marker: str = "|") -> None:
    axis.plot(x, y, marker, color="black", markersize=6, mew=1.2, label="by chance", zorder=3)


def of_classes(intervals: pd.DataFrame, metric: str, labels: Iterable[str]) -> pd.DataFrame:
    """One arm's rows for each of `labels`, blank where undefined."""
    rows = intervals[(intervals["metric"] == metric) & intervals["label"].notna()]
    return rows.set_index("label").reindex(list(labels))


def curve(axis: Axes, table: pd.DataFrame, column: str, offset: float = 0.0, **style: Any) -> None:
    """`table` has `layer`, `column`, and that with `_low` and `_high`."""
    places = table["layer"] + offset
    axis.vlines(places, table[f"{column}_low"], table[f"{column}_high"], color=style["color"], lw=1)
    axis.plot(places, table[column], markersize=3.5, linewidth=1.2, **style)


def name_layers(axis: Axes, first: int, last: int) -> None:
    axis.set_xticks(layer_ticks(first, last))
    axis.set(xlim=(first - 0.5, last + 0.5), xlabel="layer")


def layer_ticks(first: int, last: int) -> range:
    return range(first, last + 1, 1 + (last - first) // 14)
