"""What removing a head does to each class, and its amplitude (Leteno et al. 2023, Figure 4)."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from biastrace.figures.canvas import (
    Drawing,
    Tables,
    add_legend,
    groups_of,
    height_for,
    look,
    name_rows,
    panels,
    shorten,
)
from biastrace.figures.classes import classes_by_ratio, defined_scores

_NAMED_CLASSES = 8


def draw_ablation(tables: Tables) -> Iterator[Drawing]:
    if "ablation" not in tables:
        return
    names = classes_by_ratio(tables["amplitude"])
    for key, runs in groups_of(tables["ablation"], "model", "variant", "method"):
        scores = defined_scores(runs)
        figure, axes = panels(len(scores), height=height_for(len(names), 2), sharey=True)
        for axis, (column, title) in zip(axes, scores.items(), strict=True):
            means = runs.groupby(["label", "head"])[column].mean().unstack().loc[list(names)]
            mesh = axis.imshow(means, aspect="auto", cmap="viridis", interpolation="nearest")
            figure.colorbar(mesh, ax=axis, aspect=30)
            axis.set_xticks(range(means.shape[1]), [str(head) for head in means.columns])
            axis.set(title=title, xlabel="head removed from every layer")
            axis.grid(False)
        name_rows(axes[0], names.values())
        yield Drawing(
            name="ablation." + ".".join(key),
            section="heads",
            title=f"Each head removed: {', '.join(key)}",
            reading=(
                "Each cell is a class's score on test rows without one head, as a mean over "
                "seeds. A head that held a class's bias would give a dark EO cell without a dark "
                "F1 cell. Blank cells are undefined."
            ),
            figure=figure,
        )


def draw_amplitude(tables: Tables) -> Iterator[Drawing]:
    if "amplitude" not in tables:
        return
    defined = tables["amplitude"].dropna(subset="amplitude")
    order = [key for key, _ in groups_of(defined, "model", "variant")]
    for (method,), of_method in groups_of(defined, "method"):
        figure, (by_share, by_ratio) = panels(2, height=3.6, sharey=True)
        figure.set_figwidth(9)
        highest = []
        for key, runs in groups_of(of_method, "model", "variant"):
            logged = runs.assign(
                share=np.log1p(runs["share"]), amplitude=np.log1p(runs["amplitude"])
            )
            classes = logged.groupby(["label", "share", "ratio"])["amplitude"]
            points = classes.agg(["mean", "min", "max"]).reset_index()
            style = look(order.index(key))
            for axis, column in ((by_share, "share"), (by_ratio, "ratio")):
                axis.vlines(
                    points[column], points["min"], points["max"], color=style["color"], alpha=0.4
                )
                axis.plot(points[column], points["mean"], ls="none", label=", ".join(key), **style)
            highest.append(points)
        tops = pd.concat(highest).sort_values("mean", ascending=False).drop_duplicates("label")
        _name_points(by_share, tops.head(_NAMED_CLASSES), "share")
        _name_points(by_ratio, tops.head(_NAMED_CLASSES), "ratio")
        by_share.set(xlabel="log(1 + class share)", ylabel="log(1 + amplitude of EO)")
        by_ratio.set(xlabel="ratio of smallest to largest group")
        by_share.set_ylim(bottom=0)
        add_legend(figure)
        yield Drawing(
            name=f"amplitude.{method}",
            section="amplitude",
            title=f"Amplitude against class share and ratio: {method}",
            reading=(
                "Amplitude is a class's largest minus its smallest EO over the removed heads. "
                "Marks are means over seeds, and lines their range. High marks on the left mean "
                "that heads differ most for rare or lopsided classes; those classes also have the "
                "fewest rows, which raises amplitude by itself."
            ),
            figure=figure,
        )


def _name_points(axis: Axes, points: pd.DataFrame, column: str) -> None:
    """A name that would print over an earlier one is left out."""
    axis.margins(x=0.12)
    width, height = np.ptp(axis.get_xlim()), np.ptp(axis.get_ylim())
    named: list[tuple[float, float]] = []
    for label, x, y in zip(points["label"], points[column], points["mean"], strict=True):
        if all(abs(x - a) > 0.2 * width or abs(y - b) > 0.04 * height for a, b in named):
            named.append((x, y))
            axis.annotate(shorten(label, 20), (x, y), (4, 4), textcoords="offset points", size=7)
