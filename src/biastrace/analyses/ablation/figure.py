"""What removing a head does to each class, and its amplitude (Leteno et al. 2023, Figure 4)."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from biastrace.evaluation.arms import ARM_COLUMNS
from biastrace.presentation.canvas import Drawing, dodge, look, panels, shorten
from biastrace.presentation.intervals import INTERVALS, chance_marks, marks, of_classes, row_panels
from biastrace.presentation.tables import Tables, classes_by_ratio, defined_scores, groups_of

_NAMED_CLASSES = 8
_AMPLITUDE_READING = (
    "Amplitude is a class's largest minus its smallest EO over the removed heads. "
    f"{INTERVALS} Rare and lopsided classes, on the left, have few rows, which raises "
    "amplitude by itself: the black dash is what shuffled groups give, and only the "
    "height above it counts."
)
_HEADS_READING = (
    "Each cell is a class's score on test rows without one head, as a mean over "
    "seeds; blank cells are undefined. A head that held a class's bias would give a "
    "dark EO cell without a dark F1 cell. The last panel shows the same cells as dots, "
    "beside the intact model's 95% interval and chance level."
)


def draw(tables: Tables) -> Iterator[Drawing]:
    yield from _heads(tables)
    yield from _amplitudes(tables)


def _heads(tables: Tables) -> Iterator[Drawing]:
    names = classes_by_ratio(tables["amplitude"])
    intact = dict(groups_of(tables["intervals"].query("set == 'test'"), *ARM_COLUMNS))
    for key, runs in groups_of(tables["ablation"], *ARM_COLUMNS):
        scores = defined_scores(runs)
        figure, axes = row_panels(len(scores) + 1, names.values(), 2)
        for axis, (column, title) in zip(axes, scores.items(), strict=False):
            means = runs.groupby(["label", "head"])[column].mean().unstack().loc[list(names)]
            mesh = axis.imshow(means, aspect="auto", cmap="viridis", interpolation="nearest")
            figure.colorbar(mesh, ax=axis, aspect=30)
            axis.set_xticks(range(means.shape[1]), [str(head) for head in means.columns])
            axis.set(title=title, xlabel="head removed from every layer")
            axis.grid(False)
        marks(axes[-1], of_classes(intact[key], column, names), label="intact", **look(0))
        places = np.arange(len(names)).repeat(means.shape[1]) + 0.25
        dots = {"color": look(1)["color"], "ms": 3, "label": "one head removed"}
        axes[-1].plot(means.to_numpy().ravel(), places, ".", **dots)
        axes[-1].set(title=f"{column.upper()} beside the intact model's")
        title = "Each head removed from every layer"
        yield Drawing("heads", key, title, _HEADS_READING, figure, name="ablation")


def _amplitudes(tables: Tables) -> Iterator[Drawing]:
    classes = tables["amplitude"].drop_duplicates("label")[["label", "share", "ratio"]]
    defined = tables["intervals"].query("metric == 'amplitude'").merge(classes, on="label")
    logged = ["share", "estimate", "low", "high", "chance"]
    defined[logged] = np.log1p(defined[logged])
    order = [key for key, _ in groups_of(defined, "model", "variant")]
    for (method,), of_method in groups_of(defined, "method"):
        figure, (by_share, by_ratio) = panels(2, height=3.6, sharey=True)
        figure.set_figwidth(9)
        series = groups_of(of_method, "model", "variant")
        for index, (key, points) in enumerate(series):
            style = look(order.index(key))
            for axis, column in ((by_share, "share"), (by_ratio, "ratio")):
                x = points[column] + dodge(index, len(series), 0.025 * np.ptp(of_method[column]))
                axis.vlines(x, points["low"], points["high"], color=style["color"], alpha=0.5)
                axis.plot(x, points["estimate"], ls="none", ms=5, label=", ".join(key), **style)
                chance_marks(axis, x, points["chance"], "_")
        tops = of_method.sort_values("estimate", ascending=False).drop_duplicates("label")
        _name_points(by_share, tops.head(_NAMED_CLASSES), "share")
        _name_points(by_ratio, tops.head(_NAMED_CLASSES), "ratio")
        by_share.set(xlabel="log(1 + class share)", ylabel="log(1 + amplitude of EO)")
        by_ratio.set(xlabel="ratio of smallest to largest group")
        by_share.set_ylim(bottom=0)
        title = "Amplitude against class share and ratio"
        yield Drawing("amplitude", [method], title, _AMPLITUDE_READING, figure)


def _name_points(axis: Axes, points: pd.DataFrame, column: str) -> None:
    """A name that would print over an earlier one is left out."""
    axis.margins(x=0.12)
    width, height = np.ptp(axis.get_xlim()), np.ptp(axis.get_ylim())
    named: list[tuple[float, float]] = []
    for label, x, y in zip(points["label"], points[column], points["estimate"], strict=True):
        if all(abs(x - a) > 0.2 * width or abs(y - b) > 0.04 * height for a, b in named):
            named.append((x, y))
            axis.annotate(shorten(label, 20), (x, y), (4, 4), textcoords="offset points", size=7)
