"""Distances between runs, layer by layer (Leteno et al. 2023, Figure 2)."""

from collections.abc import Iterator

from matplotlib.ticker import MaxNLocator

from biastrace.figures.canvas import (
    GREY,
    VARIANT_SYMBOLS,
    Drawing,
    Tables,
    add_legend,
    groups_of,
    look,
    panels,
)

_DISTANCES = {
    "js": "JS divergence of attention (bits)",
    "svcca": "SVCCA distance of hidden states",
    "cka": "1 − CKA of hidden states",
}
# Each kind of pair keeps its colour in every figure.
_PAIRS = ["Mi–Mi", "Mb–Mb", "Mi–Mb", "Mo–Mo", "Mo–Mb", "Mo–Mi"]
_READING = (
    "Mi, Mb and Mo are models trained on the imbalanced, balanced and original rows. Lines are "
    "means over pairs of runs, and bands reach from the closest pair to the farthest. A layer "
    "that holds the bias would put Mi–Mb clearly above Mi–Mi and Mb–Mb, which differ by seed "
    "alone. The dotted line is the SVCCA distance of shuffled tokens: the level of no relation. "
    "Layer 0 is the embeddings."
)


def draw(tables: Tables) -> Iterator[Drawing]:
    if "layers" not in tables:
        return
    references = dict(groups_of(tables["layer_reference"], "model", "method"))
    for (model, method), distances in groups_of(tables["layers"], "model", "method"):
        first, second = (
            distances[side].map(VARIANT_SYMBOLS) for side in ("variant_b", "variant_a")
        )
        figure, axes = panels(len(_DISTANCES), sharex=True)
        for axis, (column, title) in zip(axes, _DISTANCES.items(), strict=True):
            for pair, values in distances.groupby(first + "–" + second):
                by_layer = values.groupby("layer")[column].agg(["mean", "min", "max", "size"])
                style, count = look(_PAIRS.index(str(pair))), by_layer["size"].iloc[0]
                label = f"{pair} ({count} pair{'s' * int(count > 1)})"
                axis.plot(by_layer.index, by_layer["mean"], markersize=4, label=label, **style)
                axis.fill_between(
                    by_layer.index,
                    by_layer["min"],
                    by_layer["max"],
                    color=style["color"],
                    alpha=0.15,
                    linewidth=0,
                )
            axis.set(title=title, xlabel="layer")
            axis.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=13))
        reference = references[model, method]
        axes[1].plot(
            reference["layer"],
            reference["svcca_shuffled"],
            ":",
            color=GREY,
            label="shuffled tokens",
        )
        for axis in axes:
            axis.set_ylim(bottom=0)
        add_legend(figure)
        warning = ""
        if reference["too_few_tokens"].any():
            warning = (
                f" Warning: {reference['tokens'].iloc[0]:,} probe tokens are too few for "
                f"{reference['width'].iloc[0]} dimensions, so SVCCA understates the distances. "
                "Raise probe_rows."
            )
        yield Drawing(
            name=f"layers.{model}.{method}",
            section="layers",
            title=f"Distances between runs by layer: {model}, {method}",
            reading=_READING + warning,
            figure=figure,
        )
