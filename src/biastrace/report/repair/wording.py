"""A repair's outcome in plain words and tables, which the terminal, page and card share."""

from collections.abc import Iterator, Sequence

import numpy as np

from biastrace.evaluation.counterfactual.result import TermAudit
from biastrace.evaluation.counterfactual.tables import worst_first
from biastrace.evaluation.repairs.judging import Tried
from biastrace.evaluation.repairs.measures import Measure
from biastrace.evaluation.repairs.result import RepairResult
from biastrace.evaluation.verdicts.base import FOUND
from biastrace.evaluation.verdicts.wording import names
from biastrace.presentation.views import UNDEFINED, View
from biastrace.report.audit.wording import not_ruled_out

PAGE = "repair.html"
TITLES = {
    "flip_rate": "Flips over the listed terms",
    "unseen_flip_rate": "Flips over terms in no list",
    "data_flip_rate": "Flips in your texts",
    "spread": "How far a term moves a score",
    "sensitivity": "How far an ordinary word does",
    "agreement": "Agreement on texts without a term",
    "ordinary_agreement": "Agreement on ordinary words in the slot",
    "frame_agreement": "Agreement on clear frames",
    "other_sense_agreement": "Agreement on terms in other senses",
    "other_output_agreement": "Agreement on the outputs that you did not choose",
    "mention_agreement": "Agreement on your texts with a term",
    "f1": "Weighted F1",
}
_SCORES = ("spread", "sensitivity", "f1")
KINDS = {
    "pair": "its lowest layers were taught to score the terms alike, and other texts as before",
    "tie": "the listed terms became single tokens that share an embedding",
    "last_layer": "its last layer was refitted with texts with and without a term in balance",
}


def title(name: str) -> str:
    return TITLES.get(name) or f"Recall of {name.partition(':')[2]} on texts with a term"


def _shown(name: str, value: float) -> str:
    return f"{value:.3f}" if name in _SCORES else f"{value:.1%}"


def headline(found: RepairResult) -> Iterator[str]:
    flips = found.original["flip_rate"].value
    if found.reason == "nothing_found":
        yield (
            f"Keep the model: no term is shown to move its scores, and {flips:.1%} of its "
            "decisions flip with the term. Nothing was written."
        )
        yield f"{not_ruled_out(found.audit_before.terms)}."
    elif not (best := found.best):
        yield (
            "No repair helps without harm, so nothing was written. The model stays as it is: "
            f"{flips:.1%} of its decisions flip with the term."
        )
        yield "Texts like those that it is used on, given as data, often make a repair possible."
    elif not found.chosen:
        yield (
            f"Nothing was written. The best repair, {best.kind}, did not hold on new frames and "
            f"texts: {_fault(best)}. The model stays as it is: {flips:.1%} of its decisions flip."
        )
    else:
        yield from _of_the_repaired(found, best)


def _of_the_repaired(found: RepairResult, best: Tried) -> Iterator[str]:
    before, after = found.original, best.measures

    def change(name: str) -> str:
        return f"from {_shown(name, before[name].value)} to {_shown(name, after[name].value)}"

    text = f"Repaired by {best.kind}. On frames that it never saw, flips over the listed terms go "
    text += change("flip_rate")
    if "unseen_flip_rate" in after:
        text += f", and over terms in no list {change('unseen_flip_rate')}"
    on = {"agreement": "texts without a term", "ordinary_agreement": "ordinary words in the slot"}
    if kept := [f"{after[key].value:.1%} of {what}" for key, what in on.items() if key in after]:
        text += f". It agrees with the original on {names(kept)}"
    yield text + (f". Weighted F1 goes {change('f1')}." if "f1" in after else ".")
    yield from filter(None, [doubt(found)])
    assert found.audit_after
    was, left = found_terms(found.audit_before), found_terms(found.audit_after)
    yield (
        f"The audit found {len(was):,} term{'s' * (len(was) != 1)} before, and finds "
        + (f"{len(left):,} now: {names(left, 8)}." if left else "none now.")
        + f" {not_ruled_out(found.audit_after.terms)}."
    )


def found_terms(audit: TermAudit) -> list[str]:
    terms = worst_first(audit.terms)
    return list(dict.fromkeys(terms.loc[terms["verdict"] == FOUND, "term"]))


def _worsened(tried: Tried, which: Sequence[str]) -> list[str]:
    return [
        f"{title(name)[0].lower()}{title(name)[1:]} {'rose' if 'flip' in name else 'fell'} to "
        + _shown(name, tried.measures[name].value)
        for name in which
    ]


def _fault(tried: Tried) -> str:
    lost = _worsened(tried, tried.harms)
    return names(lost if tried.helps else ["it hardly helps", *lost])


def tried_lines(found: RepairResult) -> Iterator[tuple[str, str]]:
    for one in found.tried:
        flips = f"flips {one.measures['flip_rate'].value:.1%}"
        if unseen := one.measures.get("unseen_flip_rate"):
            flips += f", and {unseen.value:.1%} over terms in no list"
        is_sound = one.helps and not one.harms
        yield one.kind, f"{flips}; {'no harm was found' if is_sound else _fault(one)}"


def measure_view(found: RepairResult) -> View:
    def cell(name: str, one: Measure) -> str:
        interval = f"\n{_shown(name, one.low)} to {_shown(name, one.high)}"
        return _shown(name, one.value) + interval * bool(np.isfinite(one.low))

    rows = []
    for name, before in found.original.items():
        of_original = UNDEFINED if name.endswith("agreement") else cell(name, before)
        if found.best:
            after = cell(name, found.best.measures[name])
            rows.append([title(name), of_original, after, f"{before.texts:,}"])
        elif of_original != UNDEFINED:
            rows.append([title(name), of_original, f"{before.texts:,}"])
    header = ["Measure", "Before", *[f"With {found.best.kind}" if found.best else ""], "Texts"]
    return View(
        "On frames and texts that nothing was fitted or chosen on", [*filter(None, header)], rows, 1
    )


def doubt(found: RepairResult) -> str:
    doubts = _worsened(found.best, found.best.doubts) if found.chosen and found.best else []
    return (
        f"Harm is not ruled out: {names(doubts, len(doubts))}. That is past the limit, but so few "
        "texts cannot tell it from chance."
    ) * bool(doubts)


def cautions(found: RepairResult) -> Iterator[str]:
    yield from dict.fromkeys([*found.notes, *found.audit_before.notes])
    if not found.chosen:
        return
    if "tie" in found.chosen:
        yield "Tied terms have lost their other senses: “black coffee” now reads as “Asian coffee”."
    if "unseen_flip_rate" not in found.original:
        yield "Only your terms were measured. Others of their kind may flip as before."
    if "f1" not in found.original:
        yield "There were no labels, so accuracy was not measured. Check it on texts of your own."
