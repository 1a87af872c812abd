"""The tables of the report, as rows of text."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from biastrace.evaluation.arms import ARM_COLUMNS
from biastrace.evaluation.composition import class_composition
from biastrace.evaluation.tables.intervals import overall

UNDEFINED = "–"
METRIC_TITLES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "f1_weighted": "F1 weighted",
    "f1_macro": "F1 macro",
    "f1_positive": "F1 positive",
    "fpr": "FPR",
    "fnr": "FNR",
    "eo": "EO",
    "eo_chance": "EO by chance",
    "eo_excess": "EO excess",
    "gap_rms": "RMS of TPR gaps",
    "auc_subgroup": "AUC subgroup",
    "auc_bpsn": "AUC BPSN",
    "auc_bnsp": "AUC BNSP",
}
CLASS_TITLES = {
    "f1": "F1",
    "tpr_gap": "TPR gap",
    "fpr_gap": "FPR gap",
    "eo": "EO",
    "eo_chance": "EO by chance",
}


@dataclass(frozen=True, kw_only=True)
class View:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int
    """How many columns, from the left, hold names and not numbers."""


def number(value: float, digits: int = 3) -> str:
    return UNDEFINED if pd.isna(value) else f"{value:z.{digits}f}"


def with_intervals(intervals: pd.DataFrame, *keys: str) -> dict[tuple[Any, ...], str]:
    """By the values of `keys`: the mean, and on a second line its interval."""
    return {
        tuple(row[key] for key in keys): (
            f"{number(row['estimate'])}\n{number(row['low'])} to {number(row['high'])}"
        )
        for row in intervals.to_dict("records")
    }


def composition_view(rows: pd.DataFrame) -> View:
    composition, sizes = class_composition(rows), rows["label"].value_counts()
    cells = pd.crosstab(rows["label"], rows["group"]).reindex(composition.index, fill_value=0)
    grouped = len(cells.columns) > 0
    return View(
        title="Rows by class and group" if grouped else "Rows by class",
        header=["Class", "Rows", "Share", *cells.columns, *["Ratio"] * grouped],
        rows=[
            [
                label,
                f"{sizes[label]:,}",
                number(share),
                *(f"{count:,}" for count in cells.loc[label]),
                *[number(ratio, 2)] * grouped,
            ]
            for label, share, ratio in composition.itertuples()
        ],
        text_columns=1,
    )


def metric_views(metrics: pd.DataFrame, intervals: pd.DataFrame) -> list[View]:
    """For each set, bias and accuracy apart, or the table would be wider than the page."""
    cells, views = with_intervals(overall(intervals), *ARM_COLUMNS, "set", "metric"), []
    reported = metrics[metrics["set"] != "validation"]
    reported = reported.assign(of_bias=reported["metric"].str.startswith(("eo", "gap", "auc")))
    for name, of_set in reported.groupby("set", sort=False):
        for of_bias, own in reversed(list(of_set.groupby("of_bias"))):
            shown, rows = [metric for metric in METRIC_TITLES if metric in set(own["metric"])], []
            for arm, runs in own.groupby(ARM_COLUMNS, sort=False):
                means = runs.groupby("metric")["value"].mean()
                values = [cells.get((*arm, name, key), number(means[key])) for key in shown]
                rows.append([*map(str, arm), str(runs["seed"].nunique()), *values])
            header = ["Model", "Variant", "Method", "Seeds", *(METRIC_TITLES[m] for m in shown)]
            title = f"{'Bias' if of_bias else 'Accuracy'} on {name}"
            views.append(View(title=title, header=header, rows=rows, text_columns=3))
    return views


def class_views(classes: pd.DataFrame, intervals: pd.DataFrame) -> list[View]:
    test = classes[classes["set"] == "test"]
    shown = [column for column in CLASS_TITLES if test[column].notna().any()]
    cells = with_intervals(intervals[intervals["set"] == "test"], *ARM_COLUMNS, "label", "metric")
    views = []
    for arm, runs in test.groupby(ARM_COLUMNS, sort=False):
        means = runs.groupby("label")[["rows", "ratio", *shown]].mean().sort_values("ratio")
        rows = [
            [
                str(label),
                f"{own['rows']:,.0f}",
                *(cells.get((*arm, label, column), number(own[column])) for column in shown),
            ]
            for label, own in means.to_dict("index").items()
        ]
        header = ["Class", "Test rows", *(CLASS_TITLES[column] for column in shown)]
        title = f"As a table: {', '.join(map(str, arm))}"
        views.append(View(title=title, header=header, rows=rows, text_columns=1))
    return views


def _sources(record: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    found = [record["pretrained"], *record["helper_models"].values()]
    return [source for source in found if source] or [{"id": "none", "revision": None}]


def provenance_view(records: Iterable[Mapping[str, Any]]) -> View:
    """Each distinct way in which runs were made, with how many."""
    made = Counter(
        (
            source["id"],
            source["revision"] or UNDEFINED,
            f"{record['device']}, {record['precision']}",
            ", ".join(f"{name} {version}" for name, version in record["versions"].items()),
        )
        for record in records
        for source in _sources(record)
    )
    return View(
        title="Models, hardware and versions",
        header=["Pretrained model", "Revision", "Device", "Versions", "Runs"],
        rows=[[*way, str(count)] for way, count in made.items()],
        text_columns=4,
    )
