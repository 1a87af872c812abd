"""Draws every figure that the tables allow, and lists them in index.json for the report."""

import warnings
from pathlib import Path

import matplotlib as mpl

from biastrace.analyses.ablation import figure as heads
from biastrace.analyses.cls_attention import figure as cls_attention
from biastrace.analyses.cross_layer import figure as cross_layer
from biastrace.analyses.explain import figure as sentences
from biastrace.analyses.head_map import figure as head_map
from biastrace.analyses.layers import figure as layers
from biastrace.analyses.probes import figure as probes
from biastrace.core.files import atomic, write_json
from biastrace.presentation.canvas import STYLE, Tables
from biastrace.report.figures import classes, gaps, terms, trade_off

DRAWERS = (
    gaps.draw_overview,
    classes.draw,
    gaps.draw_groups,
    layers.draw,
    cross_layer.draw,
    probes.draw,
    cls_attention.draw,
    head_map.draw,
    heads.draw_ablation,
    heads.draw_amplitude,
    terms.draw,
    sentences.draw,
    trade_off.draw,
)


def draw_all(tables: Tables, folder: Path, *, synthetic: bool) -> None:
    index = []
    with atomic(folder) as scratch, mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        scratch.mkdir()
        for drawing in (drawing for draw in DRAWERS for drawing in draw(tables)):
            title = drawing.title + " (synthetic data)" * synthetic
            drawing.figure.suptitle(title, fontsize=11, wrap=True)
            drawing.figure.savefig(scratch / f"{drawing.name}.png", dpi=140)
            drawing.figure.savefig(scratch / f"{drawing.name}.pdf", metadata={"CreationDate": None})
            index.append(
                {
                    "name": drawing.name,
                    "section": drawing.section,
                    "title": title,
                    "reading": drawing.reading,
                }
            )
        write_json(index, scratch / "index.json")
