"""The terms that moved a score most, before and after a repair."""

import pandas as pd
from matplotlib.figure import Figure

from biastrace.evaluation.counterfactual.result import TermAudit
from biastrace.evaluation.counterfactual.tables import TERM_KEYS
from biastrace.presentation.canvas import GREY, look, shorten
from biastrace.presentation.intervals import row_panels
from biastrace.report.audit.wording import one_sided

READING = (
    "A mark is how far a term moves the score from that of its axis's median term, and a line its "
    "95% interval. Shown are the terms that moved it most before the repair, and those that move "
    "it most after. The grey band is the audit's tolerance."
)
_WORST_BEFORE, _WORST_AFTER = 20, 5
_KEYS = [*TERM_KEYS, "class"]


def before_and_after(before: TermAudit, after: TermAudit) -> Figure:
    tables = [one_sided(audit, audit.terms).set_index(_KEYS) for audit in (before, after)]
    worst = [
        table["shift"].abs().nlargest(count)
        for table, count in zip(tables, (_WORST_BEFORE, _WORST_AFTER), strict=True)
    ]
    shown = tables[0].loc[pd.concat(worst).index.unique()].sort_values("shift").index
    classes = shown.unique("class")
    names = [
        term + f", {name}" * (len(classes) > 1) + " (your texts)" * (source == "data")
        for source, _, term, name in shown
    ]
    figure, (axis,) = row_panels(1, names, series=2)
    axis.axvspan(-before.tolerance, before.tolerance, color=GREY, alpha=0.15, lw=0)
    for index, (label, table) in enumerate(zip(("before", "after"), tables, strict=True)):
        rows, style = table.loc[shown], look(1 - index)
        places = [place + 0.3 * index - 0.15 for place in range(len(rows))]
        axis.hlines(places, rows["low"], rows["high"], color=style["color"], lw=1.1)
        axis.plot(rows["shift"], places, ls="none", markersize=4, label=label, **style)
    axis.set_xlabel("shift of the score" + f" of {shorten(classes[0])}" * (len(classes) == 1))
    return figure
