"""What removing each head of each layer does to the gap and to F1."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from biastrace.evaluation.arms import ARM_COLUMNS
from biastrace.presentation.canvas import GREY, Drawing, look, panels
from biastrace.presentation.intervals import marks, name_rows
from biastrace.presentation.tables import Tables, groups_of
from biastrace.stats.spread import Spread

_HEADS_LISTED = 8
_PANELS = {
    "gap_drop": ("Fall in the gap above chance", "RdBu"),
    "f1_drop": ("Fall in weighted F1", "PuOr_r"),
}
_READING = (
    "Each cell is one head of one layer, removed by itself, as a mean over seeds on the test rows. "
    "A head that holds the bias is blue on the left (the gap falls) and pale in the middle (F1 "
    "stays); white is no change, which is the chance level. A number counts the seeds in which the "
    "head was chosen on validation rows and confirmed on test rows. The right panel gives the "
    "largest falls with 95% intervals, which are not corrected for being the largest."
)
_READING_WITHOUT_GAP = (
    "Each cell is the fall in weighted F1 on the test rows without one head of one layer, as a "
    "mean over seeds. These rows have no gap between groups to show."
)


def draw(tables: Tables) -> Iterator[Drawing]:
    found = tables["verdicts"].query("question == 'head' and verdict == 'found'")
    confirmed = dict(groups_of(found, *ARM_COLUMNS))
    test = tables["head_map"].query("set == 'test'")
    # One scale for all figures, and never so fine that noise looks like a finding.
    means = test.groupby([*ARM_COLUMNS, "layer", "head"])[["gap_drop", "f1_drop"]].mean()
    limits = means.abs().max().clip(lower=0.05)
    for key, runs in groups_of(test, *ARM_COLUMNS):
        has_gap, height = runs["gap_drop"].notna().all(), max(2.8, 0.3 * runs["layer"].max())
        figure, axes = panels(3 if has_gap else 1, height=height)
        _heat_map(axes[int(has_gap)], runs, "f1_drop", limits["f1_drop"])
        if has_gap:
            _heat_map(axes[0], runs, "gap_drop", limits["gap_drop"])
            _count_seeds(axes[0], confirmed.get(key, found[:0]))
            _largest_falls(axes[2], runs)
        reading = _READING if has_gap else _READING_WITHOUT_GAP
        yield Drawing("head_map", key, "Each head of each layer removed", reading, figure)


def _heat_map(axis: Axes, runs: pd.DataFrame, column: str, limit: float) -> None:
    means = runs.pivot_table(column, "layer", "head")
    (layers, heads), (title, colours) = means.shape, _PANELS[column]
    extent = 0.5, heads + 0.5, layers + 0.5, 0.5
    mesh = axis.imshow(means, cmap=colours, vmin=-limit, vmax=limit, aspect="auto", extent=extent)
    axis.figure.colorbar(mesh, ax=axis, aspect=30)
    axis.set(title=title, xlabel="head", ylabel="layer", xticks=means.columns, yticks=means.index)
    axis.grid(False)


def _count_seeds(axis: Axes, confirmed: pd.DataFrame) -> None:
    box = {"boxstyle": "circle,pad=0.15", "facecolor": "white", "edgecolor": "black", "lw": 0.6}
    for (layer, head), seeds in groups_of(confirmed, "layer", "head"):
        axis.text(head, layer, str(len(seeds)), ha="center", va="center", size=7, bbox=box)


def _largest_falls(axis: Axes, runs: pd.DataFrame) -> None:
    records = []
    for (layer, head), seeds in groups_of(runs, "layer", "head"):
        drops = seeds["gap_drop"].to_numpy()
        spread = Spread.of_seeds(drops, rows=float(np.mean(seeds["gap_drop_se"] ** 2)))
        mean = drops.mean()
        records.append((f"layer {layer}, head {head}", mean, *spread.interval(mean)))
    table = pd.DataFrame(records, columns=["name", "estimate", "low", "high"])
    table = table.nlargest(_HEADS_LISTED, "estimate")
    marks(axis, table, chance=False, **look(0))
    axis.axvline(0, color=GREY, linestyle=":", linewidth=1)
    axis.set_title("Largest falls in the gap")
    name_rows(axis, table["name"])
