"""Distances between runs, layer by layer (Leteno et al. 2023, Figure 2)."""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from biastrace.analyses.layers.pairs import LayerDistances
from biastrace.presentation.canvas import GREY, VARIANT_SYMBOLS, Drawing, dodge, look, panels
from biastrace.presentation.intervals import DISTANCE_TITLES
from biastrace.presentation.tables import Tables, groups_of
from biastrace.stats.pairs import jackknife, mean_distance

# Each kind of pair keeps its colour in every figure.
_PAIRS = ["Mi–Mi", "Mb–Mb", "Mi–Mb", "Mo–Mo", "Mo–Mb", "Mo–Mi"]
_READING = (
    "Mi, Mb and Mo are models trained on the imbalanced, balanced and original rows. Lines are "
    "means over pairs of runs, bars their 95% intervals over seeds, and bands reach from the "
    "closest pair to the farthest. Pairs within one variant differ by seed alone, and are the "
    "chance level. The dotted line is the SVCCA distance of shuffled tokens: the level of no "
    "relation. Layer 0 is the embeddings."
)
_READING_OF_EXCESS = (
    " The lower panels show how much further apart two variants are than seeds are, with filled "
    "marks where that is beyond chance. A layer that holds the difference makes a step there."
)


def draw(tables: Tables) -> Iterator[Drawing]:
    references = dict(groups_of(tables["layer_reference"], "model", "method"))
    tested = tables["verdicts"].query("question == 'layer'").dropna(subset="estimate")
    verdicts = dict(groups_of(tested, "model", "method"))
    for key, table in groups_of(tables["layers"], "model", "method"):
        distances, reference = LayerDistances(table), references[key]
        figure, axes = panels(
            len(DISTANCE_TITLES) * (1 + (key in verdicts)), height=2.9, sharex=True
        )
        for axis, (column, title) in zip(axes, DISTANCE_TITLES.items(), strict=False):
            _draw_pairs(axis, distances, column)
            axis.set_title(title)
        shuffled = reference["layer"], reference["svcca_shuffled"]
        axes[1].plot(*shuffled, ":", color=GREY, label="shuffled tokens")
        for axis in axes[:3]:
            axis.set_ylim(bottom=0)
        for axis, column in zip(axes[3:], DISTANCE_TITLES, strict=False):
            _draw_excess(axis, verdicts[key][verdicts[key]["metric"] == column])
        for axis in axes[-3:]:
            axis.set_xlabel("layer")
            axis.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=13))
        reading = _READING + _READING_OF_EXCESS * (key in verdicts)
        if reference["too_few_tokens"].any():
            reading += (
                f" Warning: {reference['tokens'].iloc[0]:,} dumped tokens are too few for "
                f"{reference['width'].iloc[0]} dimensions, so SVCCA understates the distances. "
                "Raise probe_rows."
            )
        yield Drawing("layers", key, "Distances between runs by layer", reading, figure)


def _draw_pairs(axis: Axes, distances: LayerDistances, column: str) -> None:
    layers = np.array([layer for metric, layer in distances.matrices if metric == column])
    matrices = np.array([distances.matrices[column, layer] for layer in layers])
    kinds = list(combinations_with_replacement(np.unique(distances.variants), 2))
    for index, (one, other) in enumerate(kinds):
        first, second = distances.variants == one, distances.variants == other
        pairs = np.triu(np.outer(first, second), 1)
        if not (len(layers) and pairs.any()):
            continue
        name, count = f"{VARIANT_SYMBOLS[other]}–{VARIANT_SYMBOLS[one]}", int(pairs.sum())
        style, values = look(_PAIRS.index(name)), matrices[:, pairs]
        margins = [spread.margin() for spread in jackknife(mean_distance, matrices, first, second)]
        x = layers + dodge(index, len(kinds), 0.02 * len(layers))
        label = f"{name} ({count} pair{'s' * (count > 1)})"
        axis.errorbar(x, values.mean(1), margins, markersize=4, lw=1, label=label, **style)
        axis.fill_between(x, values.min(1), values.max(1), color=style["color"], alpha=0.15, lw=0)


def _draw_excess(axis: Axes, verdicts: pd.DataFrame) -> None:
    for pair, rows in groups_of(verdicts, "variant", "against"):
        name = "–".join(VARIANT_SYMBOLS[variant] for variant in sorted(pair, reverse=True))
        style, found = look(_PAIRS.index(name)), rows[rows["verdict"] == "found"]
        x, margins = rows["layer"].to_numpy(int), rows["high"] - rows["estimate"]
        axis.errorbar(x, rows["estimate"], margins, markersize=5, lw=1, mfc="white", **style)
        filled = found["layer"].to_numpy(int), found["estimate"]
        axis.plot(*filled, ls="none", ms=5, zorder=3, **style)
    axis.axhline(0, color=GREY, linestyle=":", linewidth=1)
    axis.set_title("between variants, less between seeds")
