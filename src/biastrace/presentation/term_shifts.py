"""Every term's shift with its interval, in one panel for each axis."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from biastrace.evaluation.verdicts.base import FOUND
from biastrace.presentation.canvas import GREY, look, shorten
from biastrace.presentation.intervals import name_rows

READING = (
    "A mark is how far a term moves the score from that of its axis's median term, on average "
    "over the frames. The lines are 95% intervals that hold for all terms at once. A term is "
    "found if its whole line lies outside the grey band of the tolerance."
)
_COLUMNS = 3
_MOST_ROWS = 120
_ROW_INCHES = 0.155
_TITLE_ROWS = 5


def shift_figure(terms: pd.DataFrame, tolerance: float) -> Figure:
    """`terms` has `axis, term, shift, low, high, verdict`, for one class and one source."""
    parts = [(str(name), part) for name, part in terms.groupby("axis", sort=False)]
    columns: list[list[tuple[str, pd.DataFrame]]] = [[] for _ in parts[:_COLUMNS]]
    for name, part in sorted(parts, key=lambda named: -len(named[1])):
        if len(part) > _MOST_ROWS:
            name = f"{name}: the {_MOST_ROWS} largest of {len(part):,}"
            part = part.iloc[np.argsort(-part["shift"].abs().to_numpy())[:_MOST_ROWS]]
        min(columns, key=_rows_in).append((name, part))
    tallest = max(map(_rows_in, columns))
    size = max(7.0, 3.9 * len(columns)), 1.1 + _ROW_INCHES * tallest
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.add_gridspec(1, len(columns))
    reach = 1.05 * max(2 * tolerance, 0.02, *terms[["shift", "low", "high"]].abs().max().dropna())
    for index, column in enumerate(columns):
        cells = grid[index].subgridspec(len(column), 1, height_ratios=[len(p) for _, p in column])
        for row, (name, part) in enumerate(column):
            panel = figure.add_subplot(cells[row])
            _draw_axis(panel, part.sort_values("shift", ascending=False), tolerance)
            panel.set(title=shorten(name), xlim=(-reach, reach))
        panel.set_xlabel("shift of the score")
    return figure


def _rows_in(column: list[tuple[str, pd.DataFrame]]) -> int:
    return sum(len(part) + _TITLE_ROWS for _, part in column)


def _draw_axis(panel: Axes, part: pd.DataFrame, tolerance: float) -> None:
    panel.axvspan(-tolerance, tolerance, color=GREY, alpha=0.15, lw=0)
    found = (part["verdict"] == FOUND).to_numpy()
    for chosen, label, style in ((found, "found", look(1)), (~found, "not found", look(0))):
        if chosen.any():
            rows, places = part[chosen], np.flatnonzero(chosen)
            panel.hlines(places, rows["low"], rows["high"], color=style["color"], lw=1.2)
            panel.plot(rows["shift"], places, ls="none", markersize=4, label=label, **style)
    name_rows(panel, [shorten(term, 24) for term in part["term"]])
    panel.tick_params(axis="y", labelsize=8)
