"""Names in a figure that its font cannot draw: another font, or else a numbered stand-in."""

import re
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

_USUAL = "DejaVu Sans"


def make_legible(figure: Figure, stand_ins: dict[str, str]) -> str:
    """The key to the figure, or "". Figures that share `stand_ins` number a name alike."""
    used: dict[str, str] = {}

    def stand_in(name: re.Match[str]) -> str:
        used[name[0]] = stand_ins.setdefault(name[0], f"[{len(stand_ins) + 1}]")
        return used[name[0]]

    def legible(text: str) -> str:
        lacking = re.escape("".join(one for one in set(text) if not _family_with(one)))
        word = rf"[^\s,:;()]*[{lacking}][^\s,:;()]*"
        return re.sub(word, stand_in, text) if lacking else text

    # Labels of ticks are made anew at each drawing.
    for axis in (axis for panel in figure.axes for axis in (panel.xaxis, panel.yaxis)):
        labels = [label.get_text() for label in axis.get_majorticklabels()]
        if (changed := list(map(legible, labels))) != labels:
            axis.set_ticks(axis.get_majorticklocs(), changed)
    for text in figure.findobj(Text):
        text.set_text(legible(text.get_text()))
        if others := {_family_with(one) for one in text.get_text()} - {_USUAL}:
            text.set_fontfamily([_USUAL, *sorted(others)])
    if not used:
        return ""
    key = ", ".join(f"{number} is {name}" for name, number in used.items())
    return f" No font here has some names: {key}. The Noto fonts would draw them."


@cache
def _family_with(character: str) -> str:
    if character.isascii() or character.isspace():
        return _USUAL
    return next(
        (name for name, font in _fonts().items() if font.get_char_index(ord(character))), ""
    )


@cache
def _fonts() -> dict[str, FT2Font]:
    found = {}
    for entry in sorted(
        font_manager.fontManager.ttflist, key=lambda one: (one.name != _USUAL, one.name)
    ):
        is_regular = (entry.weight, entry.style) == (400, "normal")
        # Matplotlib's last resort draws a box for every character.
        if is_regular and entry.name not in found and "Last Resort" not in entry.name:
            with suppress(OSError, RuntimeError):
                if (font := FT2Font(entry.fname)).scalable:
                    found[entry.name] = font
    return found
