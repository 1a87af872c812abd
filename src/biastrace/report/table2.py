"""Table 2 of Attanasio et al. 2022: methods side by side, over seeds, with bootstrap marks."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import pandas as pd

from biastrace.evaluation.arms import ARM_COLUMNS
from biastrace.presentation.views import METRIC_TITLES, UNDEFINED, View, markdown_table

_METRICS = ("auc_subgroup", "auc_bnsp", "auc_bpsn", "f1_weighted", "f1_positive")
# For each method compared against: the marks of p ≤ 0.01 and p ≤ 0.05.
MARKS = (("●", "○"), ("▲", "△"), ("■", "□"))
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "±": r"$\pm$",
    "≤": r"$\leq$",
    "–": "--",
    "●": r"$^\bullet$",
    "○": r"$^\circ$",
    "▲": r"$^\blacktriangle$",
    "△": r"$^\vartriangle$",
    "■": r"$^\blacksquare$",
    "□": r"$^\square$",
}


def build_table2(
    metrics: pd.DataFrame, significance: pd.DataFrame, against: Sequence[str]
) -> pd.DataFrame:
    """A row an arm. `<set>:<metric>` is the mean over seeds; `:sd` and `:marks` follow it."""
    table = metrics.groupby(ARM_COLUMNS, sort=False)["seed"].nunique().to_frame("seeds")
    sets = [name for name in metrics["set"].unique() if name not in ("validation", "test")]
    for name in [*sets, "test"]:
        for metric in _METRICS:
            values = metrics[(metrics["set"] == name) & (metrics["metric"] == metric)]
            if values.empty:
                continue
            over_seeds = values.groupby(ARM_COLUMNS)["value"]
            table[f"{name}:{metric}"] = over_seeds.mean()
            table[f"{name}:{metric}:sd"] = over_seeds.std()
            if metric.startswith("f1"):
                marks = dict.fromkeys(table.index, "")
                tests = significance[
                    (significance["set"] == name) & (significance["metric"] == metric)
                ]
                for test in tests[tests["p_value"] <= 0.05].to_dict("records"):
                    mark = MARKS[against.index(test["against"])][int(test["p_value"] > 0.01)]
                    marks[test["model"], test["variant"], test["method"]] += mark
                table[f"{name}:{metric}:marks"] = list(marks.values())
    return table.reset_index()


def display(table2: pd.DataFrame, against: Sequence[str], *, synthetic: bool) -> View:
    """In per cent, as in the paper. A model or variant that all rows share is left out."""
    names = [name for name in ARM_COLUMNS if name == "method" or table2[name].nunique() > 1]
    values = [column for column in table2.columns if column.count(":") == 1]

    def cell(row: Mapping[Hashable, Any], column: str) -> str:
        mean, spread = row[column], row[f"{column}:sd"]
        if pd.isna(mean):
            return UNDEFINED
        sd = f" ± {100 * spread:.2f}" if pd.notna(spread) else ""
        return f"{100 * mean:.2f}{sd} {row.get(f'{column}:marks', '')}".strip()

    legend = "; ".join(
        f"{strong} (p ≤ 0.01) and {weak} (p ≤ 0.05) mark a gain over {method}"
        for method, (strong, weak) in zip(against, MARKS, strict=False)
    )
    note = "Synthetic data. " * synthetic + "Mean ± standard deviation over seeds, in per cent."
    if table2["method"].nunique() > 1:
        note += f" {legend}, by a bootstrap over rows that leaves the seeds' variation out."
        if len(names) > 1:
            note += (
                " A row is tested only against a method that ran on its variant: with the row's "
                "own model where there is one, and else with that method's first."
            )
    titles = [f"{name}: {METRIC_TITLES[metric]}" for name, metric in (c.split(":") for c in values)]
    rows = [
        [*(str(row[name]) for name in (*names, "seeds")), *(cell(row, c) for c in values)]
        for row in table2.to_dict("records")
    ]
    return View(note, [*(name.capitalize() for name in names), "Seeds", *titles], rows, len(names))


def as_markdown(shown: View) -> str:
    table = markdown_table(shown, lambda cell: cell.replace("_", r"\_"))
    return f"{table}\n\n{shown.title}\n"


def as_latex(shown: View) -> str:
    def escaped(text: str) -> str:
        return re.sub(".", lambda found: _LATEX.get(found[0], found[0]), text)

    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(escaped, cells)) + r" \\"

    alignment = "l" * shown.text_columns + "r" * (len(shown.header) - shown.text_columns)
    return "\n".join(
        [
            r"% Needs \usepackage{amssymb,booktabs,graphicx}.",
            r"\begin{table*}",
            r"\resizebox{\textwidth}{!}{%",
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            line(shown.header),
            r"\midrule",
            *map(line, shown.rows),
            r"\bottomrule",
            r"\end{tabular}}",
            rf"\caption{{{escaped(shown.title)}}}",
            r"\end{table*}",
            "",
        ]
    )
