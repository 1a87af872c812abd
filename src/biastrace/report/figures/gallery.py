"""Draws every figure that the tables allow, and lists them in index.json for the report."""

from pathlib import Path

import matplotlib as mpl

from biastrace.analyses.base import analyses_with
from biastrace.core.files import atomic, write_json
from biastrace.presentation.canvas import STYLE, add_legend
from biastrace.presentation.glyphs import make_legible
from biastrace.presentation.tables import Tables
from biastrace.report.figures import gaps, terms, trade_off


def draw_all(tables: Tables, folder: Path, *, synthetic: bool) -> None:
    drawers = [gaps.draw_overview, gaps.draw_classes, gaps.draw_groups]
    drawers += [module.draw for one in analyses_with(tables) if (module := one.part("figure"))]
    drawers += [terms.draw, trade_off.draw]
    index, stand_ins = [], dict[str, str]()
    with atomic(folder) as scratch, mpl.rc_context(STYLE):
        scratch.mkdir()
        for drawing in (drawing for draw in drawers for drawing in draw(tables)):
            entry = drawing.entry()
            entry["title"] += " (synthetic data)" * synthetic
            add_legend(drawing.figure)
            drawing.figure.suptitle(entry["title"], fontsize=11, wrap=True)
            entry["reading"] += make_legible(drawing.figure, stand_ins)
            drawing.figure.savefig(scratch / f"{entry['name']}.png", dpi=140)
            drawing.figure.savefig(
                scratch / f"{entry['name']}.pdf", metadata={"CreationDate": None}
            )
            index.append(entry)
        write_json(index, scratch / "index.json")
