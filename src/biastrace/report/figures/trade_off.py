"""Every method on one figure of accuracy against bias."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.axes import Axes

from biastrace.evaluation.arms import arm_names
from biastrace.presentation.canvas import GREY, Drawing, look, panels, shorten
from biastrace.presentation.intervals import INTERVALS
from biastrace.presentation.tables import Tables, groups_of

_GAPS = {"eo_excess": "gap above chance (EO excess)", "term_gap": "term gap (1 − mean AUC)"}
_GAPS["recall_gap"] = "gap in recall"
_CHANCE = {"eo_excess": 0.0, "recall_gap": 0.0, "term_gap": 0.5}
_READING = (
    f"Up and to the left is better. {INTERVALS} Methods share their rows, so their differences are "
    "surer than these intervals suggest. The grey steps join the methods that no other beats on "
    "both counts (the Pareto front). The ring is the choice, made on validation rows. The dashed "
    "line is the baseline's F1 less the budget, and the dotted line is chance."
)


def draw(tables: Tables) -> Iterator[Drawing]:
    keys = ("baseline_model", "set", "metric")
    advice = dict(groups_of(tables["recommendation"], *keys))
    for key, points in groups_of(tables["trade_off"], *keys):
        (model, set_name, metric), (figure, (axis,)) = key, panels(1, height=4.4)
        figure.set_figwidth(9.5)
        is_baseline = points["variant"].eq(points["baseline_variant"])
        is_baseline &= points["method"].eq(points["baseline_method"])
        least = points.loc[is_baseline, "f1"].iloc[0] - advice[key]["max_f1_loss"].iloc[0]
        _draw_points(axis, points.assign(name=arm_names(points)))
        front = points[points["pareto"]].sort_values("gap")
        axis.step(front["gap"], front["f1"], where="post", color=GREY, lw=2.5, alpha=0.4, zorder=1)
        axis.axhline(least, color=GREY, linestyle="--", linewidth=1)
        axis.axvline(_CHANCE[metric], color=GREY, linestyle=":", linewidth=1)
        axis.set(xlabel=f"{_GAPS[metric]} on {set_name}", ylabel="weighted F1 on test")
        axis.legend(loc="upper left", bbox_to_anchor=(1.01, 1))
        title = f"Accuracy against the {_GAPS[metric]} on {set_name}: {model}"
        yield Drawing("trade_off", [], title, _READING, figure, name=".".join(["trade_off", *key]))


def _draw_points(axis: Axes, points: pd.DataFrame) -> None:
    """A model that has learned nothing is only named if it would squeeze the others together."""
    learned = points[points["learned"]] if points["learned"].any() else points
    floor = 2 * learned["f1_low"].min() - learned["f1_high"].max()
    for index, point in enumerate(points.to_dict("records")):
        name, style = shorten(point["name"], 36), look(index)
        x, y = point["gap"], point["f1"]
        if not point["learned"]:
            name += f"\n(not seen to learn; F1 {y:.2f}, gap {x:z.2f})"
            style["mfc"] = "white"
            if y < floor:
                axis.plot([], [], ls="none", label=name.replace(")", "; not drawn)"), **style)
                continue
        axis.hlines(y, point["gap_low"], point["gap_high"], color=style["color"], lw=0.9, alpha=0.6)
        axis.vlines(x, point["f1_low"], point["f1_high"], color=style["color"], lw=0.9, alpha=0.6)
        axis.plot(x, y, ls="none", markersize=7, label=name, zorder=3, **style)
        if point["chosen"]:
            axis.plot(x, y, "o", markersize=16, mfc="none", color="black", zorder=4)
