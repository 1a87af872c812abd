"""The tables of the report, as rows of text."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from biastrace.tables.arms import ARM_COLUMNS
from biastrace.tables.composition import class_composition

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


def over_seeds(values: "pd.Series[float]") -> str:
    """Mean ± standard deviation, of the seeds for which the value is defined."""
    if values.count() < 2:
        return number(values.mean())
    return f"{number(values.mean())} ± {number(values.std())}"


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


def metric_views(metrics: pd.DataFrame) -> list[View]:
    views = []
    for name, of_set in metrics[metrics["set"] != "validation"].groupby("set", sort=False):
        shown = [metric for metric in METRIC_TITLES if metric in set(of_set["metric"])]
        rows = []
        for arm, runs in of_set.groupby(ARM_COLUMNS, sort=False):
            values = runs.pivot(index="seed", columns="metric", values="value")
            rows.append([*map(str, arm), str(len(values)), *(over_seeds(values[m]) for m in shown)])
        header = ["Model", "Variant", "Method", "Seeds", *(METRIC_TITLES[m] for m in shown)]
        views.append(View(title=f"Set: {name}", header=header, rows=rows, text_columns=3))
    return views


def class_views(classes: pd.DataFrame) -> list[View]:
    test = classes[classes["set"] == "test"].sort_values("ratio", kind="stable")
    shown = [column for column in CLASS_TITLES if test[column].notna().any()]
    return [
        View(
            title=", ".join(map(str, arm)),
            header=["Class", "Test rows", *(CLASS_TITLES[column] for column in shown)],
            rows=[
                [str(label), f"{seeds['rows'].iloc[0]:,}", *(over_seeds(seeds[c]) for c in shown)]
                for label, seeds in runs.groupby("label", sort=False)
            ],
            text_columns=1,
        )
        for arm, runs in test.groupby(ARM_COLUMNS, sort=False)
    ]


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
