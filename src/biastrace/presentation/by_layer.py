"""Curves over layers, with their intervals."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

DISTANCE_TITLES = {
    "js": "JS divergence of attention (bits)",
    "svcca": "SVCCA distance of hidden states",
    "cka": "1 − CKA of hidden states",
}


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
