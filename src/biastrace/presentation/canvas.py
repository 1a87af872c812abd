"""What all figures share: colours, panels and their captions."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "osD^vP"
GREY = "#666666"

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "pdf.fonttype": 42,
    # Users' labels are text, whatever dollar signs they hold.
    "text.parse_math": False,
}
VARIANT_SYMBOLS = {"imbalanced": "Mi", "balanced": "Mb", "original": "Mo"}


class Drawing(NamedTuple):
    section: str
    """The report gets it under `figures[section]`."""
    about: Sequence[str]
    """What tells it from the section's other figures, such as an arm. Ends its name and title."""
    title: str
    reading: str
    """How to read the figure."""
    figure: Figure
    """It gets its title, and a legend of its labels, when it is saved."""
    name: str = ""
    """How the names of its files begin, if not with the section."""

    def entry(self) -> dict[str, str]:
        """For index.json."""
        name = ".".join([self.name or self.section, *self.about])
        title = f"{self.title}: {', '.join(self.about)}" if self.about else self.title
        return {"name": name, "section": self.section, "title": title, "reading": self.reading}


def look(index: int) -> dict[str, Any]:
    """Colours and markers differ in number, so that 42 series each get their own pair."""
    return {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}


def panels(
    count: int, *, columns: int = 3, height: float = 3.2, **shared: Any
) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(max(7.0, 3.6 * columns), height * rows + 0.7), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).ravel())
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


def dodge(index: int, count: int, width: float = 0.6) -> float:
    """The offset that keeps series `index` of `count` clear of the others."""
    return (index - (count - 1) / 2) * width / count


def shorten(text: str, most: int = 44) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 + 1 :]}"


def legend_name(name: str) -> str:
    # Without the space, a legend would leave out a name that starts with an underscore.
    return f" {shorten(name, 24)}"


def add_legend(figure: Figure) -> None:
    """One below all panels, unless nothing is labelled or a panel has a legend already."""
    entries: dict[str, Any] = {}
    for axis in figure.axes:
        handles, labels = axis.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    if not entries or any(axis.get_legend() for axis in figure.axes):
        return
    names = sorted(entries, key=lambda name: name == "by chance")
    # In inches, at the legend's font size.
    widest = 0.6 + 0.075 * max(map(len, names))
    columns = max(1, min(4, len(names), int(figure.get_figwidth() / widest)))
    place: Any = "outside lower center"
    figure.legend([entries[name] for name in names], names, loc=place, ncols=columns)
