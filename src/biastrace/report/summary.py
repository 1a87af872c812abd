"""An audit as a few lines and tables, for the terminal and the model card."""

import textwrap
from collections.abc import Iterator

import pandas as pd

from biastrace.evaluation.audit import Audit
from biastrace.evaluation.tables.intervals import overall
from biastrace.presentation.views import METRIC_TITLES, UNDEFINED, View, number, with_intervals
from biastrace.stats.term_auc import AUC_NAMES

_MOST_TERMS = 10


def findings(audit: Audit) -> list[str]:
    """The verdict on all classes, and those on single classes that have a gap."""
    rows = audit.verdicts
    return rows.loc[rows["label"].isna() | (rows["verdict"] == "found"), "sentence"].tolist()


def views(audit: Audit) -> list[View]:
    intervals, cells = audit.intervals, with_intervals(overall(audit.intervals), "metric")
    measures = [[METRIC_TITLES[k], cells.get((k,), number(v))] for k, v in audit.metrics.items()]
    found = [View(f"Measures on {audit.rows:,} rows", ["Measure", "Value"], measures, 1)]
    by_group = intervals.dropna(subset="group")
    means = by_group[by_group["label"].isna()]
    titles = {"balanced_accuracy": "Balanced accuracy", "mean_score": "Mean"}
    found.append(_view("By group", means, ["group"], {m: titles[m] for m in means["metric"]}))
    rates = by_group.dropna(subset="label").sort_values("label", kind="stable")
    titles = {"tpr": "True-positive rate", "fpr": "False-positive rate"}
    found.append(_view("By class and group", rates, ["label", "group"], titles))
    terms = intervals.dropna(subset="term")
    lowest = terms.groupby("term")["estimate"].min().nsmallest(_MOST_TERMS).index
    titles = {name: METRIC_TITLES[name] for name in AUC_NAMES}
    shown = terms.set_index("term").loc[lowest].reset_index()
    found.append(_view("The terms with the lowest AUCs", shown, ["term"], titles))
    return [view for view in found if view.rows]


def _view(title: str, intervals: pd.DataFrame, keys: list[str], metrics: dict[str, str]) -> View:
    cells = with_intervals(intervals, *keys, "metric")
    names = ["Class" if key == "label" else key.capitalize() for key in keys]
    rows = [
        [*key, *(cells.get((*key, metric), UNDEFINED) for metric in metrics)]
        for key in intervals[keys].drop_duplicates().itertuples(index=False)
    ]
    return View(title, [*names, *metrics.values()], rows, text_columns=len(keys))


def on_one_line(view: View) -> View:
    """With intervals in brackets and no control characters in names."""

    def cell(text: str, column: int) -> str:
        if column < view.text_columns:
            return printable(text)
        return text.replace("\n", " (") + ")" * ("\n" in text)

    rows = [[cell(text, column) for column, text in enumerate(row)] for row in view.rows]
    return view._replace(rows=rows)


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def wrapped(text: str, first: str = "", others: str = "") -> str:
    return textwrap.fill(
        printable(text), 100, initial_indent=first, subsequent_indent=others, break_on_hyphens=False
    )


def terminal_lines(audit: Audit) -> Iterator[str]:
    gate = [audit.gate_details["sentence"]] if audit.gate else []
    for sentence in [*gate, *findings(audit), *audit.notes]:
        yield textwrap.fill(printable(sentence), 100) + "\n"
    for view in views(audit):
        yield from table_lines(view)
    yield "In brackets: the 95% interval."


def table_lines(view: View) -> Iterator[str]:
    rows = [view.header, *on_one_line(view).rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield view.title
    for row in rows:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()
    yield ""
