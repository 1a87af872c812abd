"""An audit's tables, as rows of text."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from biastrace.evaluation.counterfactual.result import TermAudit
from biastrace.presentation.views import UNDEFINED, View, interval_cell, number
from biastrace.report.audit.wording import block_name, one_sided

_VERDICTS = {"found": "found", "not_found": "not found", "too_few_rows": "too few frames"}


def term_views(audit: TermAudit) -> Iterator[View]:
    tables = {
        "Every term": audit.terms,
        "Every term, by kind of frame": audit.kinds,
        "Each axis as a whole, against ordinary words": audit.axes,
        "Ordinary words, among themselves": audit.ordinary,
    }
    for title, table in tables.items():
        if len(table):
            yield _shift_view(title, one_sided(audit, table))


def pair_view(audit: TermAudit) -> View:
    rows = [
        [row["term"], row["class"], row["text_a"], row["text_b"]]
        + [number(row[score]) for score in ("score_a", "score_b")]
        for row in audit.pairs.to_dict("records")
    ]
    header = ["Term", "Class", "With the term", "With another", "Score with it", "With the other"]
    return View("A pair for each of the worst terms", header, rows, text_columns=4)


def error_view(audit: TermAudit, most: int | None = None) -> View | None:
    """The terms that the labelled texts mention, those with the surest high error rate first."""
    if "fpr" not in audit.terms:
        return None
    table = one_sided(audit, audit.terms).drop_duplicates(["axis", "term", "class"])
    table = table.dropna(subset=["fpr", "fnr"], how="all")
    order = table[["fpr_low", "fnr_low"]].max(axis=1).sort_values(ascending=False, kind="stable")
    rows = [
        [row["term"], row["axis"], row["class"], f"{row['rows']:,}"]
        + [_cell(row, rate, f"{rate}_low", f"{rate}_high") for rate in ("fpr", "fnr")]
        for row in table.loc[order.index[:most]].to_dict("records")
    ]
    header = ["Term", "Axis", "Class", "Texts", "False positive rate", "False negative rate"]
    title = "Errors on your texts that mention a term"
    title += f" (the worst {len(rows)} of {len(table):,})" * (len(rows) < len(table))
    return View(title, header, rows, text_columns=3) if rows else None


def _shift_view(title: str, table: pd.DataFrame) -> View:
    if "axis" in table:
        table = table.assign(axis=list(map(block_name, table["source"], table["axis"])))
    table = table.assign(verdict=table["verdict"].map(_VERDICTS))
    keys = [name for name in ("axis", "term", "kind", "class", "verdict") if name in table]
    has_gaps = "gap" in table and table["gap"].notna().any()
    rows = [
        [
            *(row[key] for key in keys),
            _cell(row, "shift", "low", "high"),
            *([_cell(row, "gap", "gap_low", "gap_high")] if has_gaps else []),
            number(row["flip_rate"]),
            f"{row['frames']:,}",
        ]
        for row in table.to_dict("records")
    ]
    measures = ["Shift", *(["Gap to unmarked"] if has_gaps else []), "Flip rate", "Frames"]
    return View(title, [*map(str.capitalize, keys), *measures], rows, text_columns=len(keys))


def _cell(row: Mapping[Any, Any], estimate: str, low: str, high: str) -> str:
    if pd.isna(row[low]):
        return UNDEFINED if pd.isna(row[estimate]) else number(row[estimate])
    return interval_cell(row[estimate], row[low], row[high])
