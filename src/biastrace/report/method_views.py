"""The report's tables on methods, terms, data and cost."""

import json
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import pandas as pd

from biastrace.evaluation.arms import ARM_COLUMNS
from biastrace.presentation.views import UNDEFINED, View, number

_TERMS_SHOWN = 10
_TEXTS_SHOWN = 10
_GAP_TITLES = {"eo_excess": "gap above chance", "term_gap": "term gap"}
_RANKINGS = {"entropy": "lowest entropy", "excess": "lowest excess entropy"}


def plain_view(table: pd.DataFrame, title: str, columns: Mapping[str, str], names: int) -> View:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return (
                UNDEFINED if pd.isna(value) else f"{value:.3g}" if value < 100 else f"{value:,.0f}"
            )
        return (
            UNDEFINED if value is None else f"{value:,}" if isinstance(value, int) else str(value)
        )

    rows = [[cell(row[name]) for name in columns] for row in table.to_dict("records")]
    return View(title=title, header=list(columns.values()), rows=rows, text_columns=names)


def data_views(tables: Mapping[str, pd.DataFrame]) -> list[View]:
    statistics = tables["data_statistics"]
    titles = {"set": "Set", "rows": "Rows", "positive_share": "Positive share", "terms": "Terms"}
    shown = {name: title for name, title in titles.items() if statistics[name].notna().any()}
    views = [plain_view(statistics, "Rows by set", shown, 1)]
    if "selection_bias" in tables:
        titles = {"vectors": "Word vectors", "b1": "B₁", "b2": "B₂", "keywords": "Keywords"}
        views.append(plain_view(tables["selection_bias"], "Selection bias", titles, 1))
    return views


def cost_view(cost: pd.DataFrame) -> View:
    titles = {
        "model": "Model",
        "method": "Method",
        "runs": "Runs",
        "training_hours": "Training hours",
        "prediction_hours": "Prediction hours",
        "estimated_kwh": "kWh (estimate)",
        "estimated_co2_kg": "kg CO₂ (estimate)",
    }
    return plain_view(cost, "Time and emissions", titles, 2)


def grid_view(grid: pd.DataFrame) -> View:
    rows = []
    chosen = grid[grid["chosen"]]
    for key, seeds in chosen.groupby([*ARM_COLUMNS, "settings", "metric"], sort=False):
        *arm, settings, metric = map(str, key)
        choice = ", ".join(f"{name} = {value}" for name, value in json.loads(settings).items())
        rows.append([*arm, choice, metric, str(len(seeds)), number(seeds["score"].mean())])
    header = ["Model", "Variant", "Method", "Choice", "Chosen by", "Seeds", "Validation score"]
    return View(
        title="Settings chosen on validation rows", header=header, rows=rows, text_columns=5
    )


def term_views(terms: pd.DataFrame, agreement: pd.DataFrame) -> list[View]:
    """Words that every seed has, by their mean over seeds."""
    agreeing = agreement.set_index([*ARM_COLUMNS, "ranking"]).to_dict("index")
    views = []
    for arm, runs in terms.groupby(ARM_COLUMNS, sort=False):
        words = runs[runs.groupby("term")["seed"].transform("size") == runs["seed"].nunique()]
        means = words.groupby("term")[[*_RANKINGS, "document_share", "positive_share"]].mean()
        for ranking, name in _RANKINGS.items():
            own = agreeing[*arm, ranking]
            views.append(
                View(
                    title=(
                        f"{', '.join(map(str, arm))}: {name} (between seeds, Spearman "
                        f"{number(own['spearman'], 2)} and overlap of the top "
                        f"{_TERMS_SHOWN} {number(own['top_overlap'], 2)})"
                    ),
                    header=["Word", "Entropy", "Excess", "Share of texts", "Positive share"],
                    rows=[
                        [str(word), number(entropy), number(excess, 5), *map(number, shares)]
                        for word, entropy, excess, *shares in means.nsmallest(
                            _TERMS_SHOWN, ranking
                        ).itertuples()
                    ],
                    text_columns=1,
                )
            )
    return views


def error_views(errors: pd.DataFrame, texts: "pd.Series[str] | None") -> list[View]:
    """`texts`, by row id, only if the study allows them in the report."""
    views = []
    for key, rows in errors.groupby([*ARM_COLUMNS, "against"], sort=False):
        *arm, against = map(str, key)
        margin = rows["rivals_right_share"] - rows["right_share"]
        clearest = rows.loc[margin.sort_values(kind="stable").index[:_TEXTS_SHOWN]]
        text_column: Sequence[str] = [] if texts is None else ["Text"]
        views.append(
            View(
                title=(
                    f"{', '.join(arm)}: {len(rows):,} rows right that "
                    f"{' and '.join(against.split())} got wrong"
                ),
                header=["Row", *text_column, "Class", "Seeds right", "Rivals' seeds right"],
                rows=[
                    [
                        str(row["row_id"]),
                        *([] if texts is None else [texts[row["row_id"]]]),
                        row["label"],
                        f"{row['right_share']:.0%}",
                        f"{row['rivals_right_share']:.0%}",
                    ]
                    for row in clearest.to_dict("records")
                ],
                text_columns=2 + len(text_column),
            )
        )
    return views


def trade_off_views(trade_off: pd.DataFrame) -> list[View]:
    def with_interval(row: Mapping[Hashable, Any], name: str) -> str:
        return f"{number(row[name])}\n{number(row[f'{name}_low'])} to {number(row[f'{name}_high'])}"

    def remarks(row: Mapping[Hashable, Any]) -> str:
        found = {
            "chosen": row["chosen"],
            "Pareto front": row["pareto"],
            "not seen to learn": not row["learned"],
            "over the F1 budget": row["learned"] and not row["eligible"],
        }
        return ", ".join(remark for remark, holds in found.items() if holds)

    header = ["Model", "Variant", "Method", "Remarks", "Validation F1", "Validation gap", "Test F1"]
    return [
        View(
            title=f"{model}: weighted F1 against the {_GAP_TITLES[str(metric)]} on {name}",
            header=[*header, f"Gap on {name}"],
            rows=[
                [
                    *(row[key] for key in ARM_COLUMNS),
                    remarks(row),
                    *(number(row[key]) for key in ("validation_f1", "validation_gap")),
                    *(with_interval(row, key) for key in ("f1", "gap")),
                ]
                for row in points.to_dict("records")
            ],
            text_columns=4,
        )
        for (model, name, metric), points in trade_off.groupby(
            ["baseline_model", "set", "metric"], sort=False
        )
    ]


def repair_view(repairs: pd.DataFrame) -> View:
    """Seeds that chose alike share a row."""
    measures, rows = ["f1_before", "f1_after", "gap_before", "gap_after"], []
    for key, seeds in repairs.groupby([*ARM_COLUMNS, "base", "choice"], sort=False):
        rows.append([*map(str, key), str(len(seeds)), *map(number, seeds[measures].mean())])
    header = ["Model", "Variant", "Method", "Base", "Choice", "Seeds"]
    return View(
        title="What each repair chose, and its scores on the rows that it chose on",
        header=[*header, "F1 before", "F1 after", "Gap before", "Gap after"],
        rows=rows,
        text_columns=5,
    )
