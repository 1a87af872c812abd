"""What the commands' pages share: templates that escape users' text, and embedded figures."""

import base64
import io
import warnings
from collections.abc import Callable
from pathlib import Path

import matplotlib as mpl
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib.figure import Figure

from biastrace.presentation.canvas import STYLE, add_legend

html_template = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
).get_template


def embedded(draw: Callable[[], Figure], title: str, reading: str) -> dict[str, str]:
    """An entry of a gallery."""
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure, image = draw(), io.BytesIO()
        add_legend(figure)
        figure.suptitle(title, fontsize=11)
        figure.savefig(image, format="png", dpi=130)
    return {
        "title": title,
        "reading": reading,
        "image": base64.b64encode(image.getvalue()).decode(),
    }
