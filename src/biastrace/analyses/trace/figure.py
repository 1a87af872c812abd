"""Each seed's map of heads, in one row for each method."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from biastrace.analyses.trace.routes import Route, routes_of
from biastrace.presentation.canvas import Drawing, shorten
from biastrace.presentation.intervals import layer_ticks
from biastrace.presentation.tables import Tables

_MOST_SEEDS = 5
_READING = (
    "Each cell is a head's share of the effect, and a dot marks the heads of the circuit. Red "
    "carries the effect, and blue works against it. The last column sums each layer's heads, with "
    f"a line for every seed. At most {_MOST_SEEDS} seeds have a map."
)


def draw(tables: Tables) -> Iterator[Drawing]:
    together = defaultdict(list)
    numbers: dict[tuple[str, ...], int] = {}
    for route in routes_of(tables):
        if route.shares:
            together[route.arm.model, route.arm.variant, route.contrast].append(route)
    for (model, variant, contrast), routes in together.items():
        term, other, label = map(shorten, contrast)
        title = f"The heads that carry “{term}” against “{other}” to {label}"
        # Terms and classes may hold anything, so a number stands for them in the file's name.
        name = f"trace{numbers.setdefault(contrast, len(numbers) + 1)}"
        yield Drawing("trace", (model, variant), title, _READING, _maps(routes), name)


def _maps(routes: list[Route]) -> Figure:
    seeds = sorted({seed for route in routes for seed in route.runs.index})[:_MOST_SEEDS]
    grids = [grid for route in routes for grid in route.shares.values()]
    (layers, heads), reach = grids[0].shape, 100 * np.abs(grids).max()
    size = max(7.0, 2.0 * len(seeds) + 2.6), 1.0 + len(routes) * max(1.7, 0.16 * layers + 0.5)
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(len(routes), len(seeds) + 1, squeeze=False, sharex="col", sharey=True)
    extent, image = (0.5, heads + 0.5, 0.5, layers + 0.5), None
    for route, (*maps, sums) in zip(routes, panels, strict=True):
        for seed, panel in zip(seeds, maps, strict=True):
            panel.grid(False)
            panel.set(
                title=f"seed {seed}", xlim=extent[:2], xticks=range(1, heads + 1, 1 + heads // 8)
            )
            if seed not in route.shares:
                text = "nothing to trace" if seed in route.runs.index else "not run"
                panel.text(0.5, 0.5, text, ha="center", transform=panel.transAxes)
                continue
            image = panel.imshow(
                100 * route.shares[seed],
                "RdBu_r",
                vmin=-reach,
                vmax=reach,
                origin="lower",
                extent=extent,
                aspect="auto",
            )
            panel.plot(*(np.argwhere(route.circuits[seed]).T[::-1] + 1), "o", c="k", mec="w", ms=4)
        for grid in route.shares.values():
            sums.plot(100 * grid.sum(1), range(1, layers + 1), color="black", alpha=0.5, lw=1)
        maps[0].set(ylabel=f"{shorten(route.arm.method, 20)}\nlayer", ylim=extent[2:])
        maps[0].set_yticks(layer_ticks(1, layers))
    for panel in panels[-1]:
        panel.set_xlabel("head")
    panels[-1, -1].set_xlabel("layer's share, %")
    if image:
        figure.colorbar(image, ax=panels, label="head's share, %", aspect=30, pad=0.01)
    return figure
