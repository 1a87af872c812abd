"""Marks for means with their intervals and chance levels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

INTERVALS = "Marks are means over seeds, and lines their 95% intervals over seeds and test rows."


def marks(
    axis: Axes,
    table: pd.DataFrame,
    offset: float = 0.0,
    *,
    chance: bool = True,
    name: str | None = None,
    **style: Any,
) -> None:
    """One line for each row of a part of the `intervals` table."""
    places = np.arange(len(table)) + offset
    axis.hlines(places, table["low"], table["high"], color=style["color"], lw=1.2)
    axis.plot(table["estimate"], places, ls="none", markersize=4.5, label=name, **style)
    if chance:
        chance_marks(axis, table["chance"], places)


def chance_marks(axis: Axes, x: Any, y: Any, marker: str = "|") -> None:
    axis.plot(x, y, marker, color="black", markersize=6, mew=1.2, label="by chance", zorder=3)


def of_classes(intervals: pd.DataFrame, metric: str, labels: Sequence[str]) -> pd.DataFrame:
    """One arm's rows for each of `labels`, blank where undefined."""
    own = intervals[(intervals["metric"] == metric) & intervals["label"].notna()]
    return own.set_index("label").reindex(list(labels))
