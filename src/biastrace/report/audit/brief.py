"""An audit's three answers."""

import pandas as pd

from biastrace.evaluation.counterfactual.result import TermAudit
from biastrace.evaluation.counterfactual.tables import worst_first
from biastrace.evaluation.verdicts.base import FOUND
from biastrace.presentation.brief import MOST_BARS, Bar, Bars, Brief
from biastrace.report.audit import wording

_GATES = {
    "pass": "It passes your gate, for these terms and frames.",
    "fail": "Not this: it fails your gate.",
    "undecided": "Not yet: these frames cannot decide your gate. Add more.",
}


def audit_brief(audit: TermAudit) -> Brief:
    worst = worst_first(audit.terms)
    found = worst[worst["verdict"] == FOUND]
    who = wording.headline(audit)[0]
    if len(found):
        # The largest move may be a favour, so that of another class stands beside it.
        first, *others = found.drop_duplicates("class").to_dict("records")
        who += f" At worst, {wording.move_of(audit, first)}"
        for row in others[:1]:
            who += f", and “{row['term']}” moves {row['class']} by {row['size']:+.2f}"
        who += "."
    who += f" The term alone changes {audit.flip_rate:.1%} of decisions."
    is_found = any((table["verdict"] == FOUND).any() for table in (found, audit.axes, audit.kinds))
    ship = "If a move of that size would matter, add frames, or your own texts with `--data`."
    if is_found:
        ship = "`biastrace repair` can teach it to treat the terms alike, and checks for harm."
    if found.empty:
        axes, kinds = wording.wider_shifts(audit)
        named = [
            axes.assign(term="all of " + axes["axis"]),
            kinds.assign(term=kinds["term"] + ", " + kinds["kind"]),
        ]
        worst = pd.concat([*(rows for rows in named if len(rows)), worst])
    bars = [
        Bar(f"{term} → {name}", size, low, high, verdict == FOUND)
        for term, name, size, low, high, verdict in worst.head(MOST_BARS)[
            ["term", "class", "size", "size_low", "size_high", "verdict"]
        ].to_numpy()
    ]
    return Brief(
        who=who,
        source="An audit does not look inside. `biastrace trace` follows a term through the model.",
        ship=f"{_GATES[audit.gate]} {ship * (audit.gate == 'fail')}".strip()
        if audit.gate
        else ship,
        figure=Bars("The largest moves of a score, with 95% intervals", bars, "{:+.2f}"),
    )
