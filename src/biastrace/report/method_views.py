"""The report's tables on methods, data and cost."""

import json
from collections.abc import Iterator

import pandas as pd

from biastrace.evaluation.arms import ARM_COLUMNS
from biastrace.presentation.tables import groups_of
from biastrace.presentation.views import View, interval_cell, number, plain_view

_TEXTS_SHOWN = 10
_GAP_TITLES = {"eo_excess": "gap above chance", "term_gap": "term gap"}
_GAP_TITLES["recall_gap"] = "gap in recall"


def sets_view(statistics: pd.DataFrame) -> View:
    titles = {"set": "Set", "rows": "Rows", "positive_share": "Positive share", "terms": "Terms"}
    shown = {name: title for name, title in titles.items() if statistics[name].notna().any()}
    return plain_view(statistics, "Rows by set", shown, 1)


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
    chosen, rows = grid[grid["chosen"]], []
    for (*arm, settings, metric), seeds in groups_of(chosen, *ARM_COLUMNS, "settings", "metric"):
        choice = ", ".join(f"{name} = {value}" for name, value in json.loads(settings).items())
        rows.append([*arm, choice, metric, str(len(seeds)), number(seeds["score"].mean())])
    header = ["Model", "Variant", "Method", "Choice", "Chosen by", "Seeds", "Validation score"]
    return View("Settings chosen on validation rows", header, rows, text_columns=5)


def error_views(errors: pd.DataFrame, texts: "pd.Series[str] | None") -> Iterator[View]:
    """`texts`, by row id, only if the study allows them in the report."""
    header = ["Row", *["Text"] * (texts is not None), "Class", "Seeds right", "Rivals' seeds right"]
    for (*arm, against), found in groups_of(errors, *ARM_COLUMNS, "against"):
        margin, rows = found["rivals_right_share"] - found["right_share"], []
        clearest = found.loc[margin.sort_values(kind="stable").index[:_TEXTS_SHOWN]]
        for row in clearest.to_dict("records"):
            text = [] if texts is None else [texts[row["row_id"]]]
            shares = f"{row['right_share']:.0%}", f"{row['rivals_right_share']:.0%}"
            rows.append([str(row["row_id"]), *text, row["label"], *shares])
        rivals = " and ".join(against.split())
        title = f"{', '.join(arm)}: {len(found):,} rows right that {rivals} got wrong"
        yield View(title, header, rows, text_columns=len(header) - 2)


def trade_off_views(trade_off: pd.DataFrame) -> Iterator[View]:
    header = ["Model", "Variant", "Method", "Remarks", "Validation F1", "Validation gap", "Test F1"]
    for (model, name, metric), points in groups_of(trade_off, "baseline_model", "set", "metric"):
        rows = []
        for row in points.to_dict("records"):
            remarks = {
                "chosen": row["chosen"],
                "Pareto front": row["pareto"],
                "not seen to learn": not row["learned"],
                "over the F1 budget": row["learned"] and not row["eligible"],
            }
            cells = [row[key] for key in ARM_COLUMNS]
            cells.append(", ".join(remark for remark, holds in remarks.items() if holds))
            cells += [number(row["validation_f1"]), number(row["validation_gap"])]
            for key in ("f1", "gap"):
                cells.append(interval_cell(row[key], row[f"{key}_low"], row[f"{key}_high"]))
            rows.append(cells)
        title = f"{model}: weighted F1 against the {_GAP_TITLES[metric]} on {name}"
        yield View(title, [*header, f"Gap on {name}"], rows, text_columns=4)


def repair_view(repairs: pd.DataFrame) -> View:
    """Seeds that chose alike share a row."""
    measures, rows = ["f1_before", "f1_after", "gap_before", "gap_after"], []
    for key, seeds in groups_of(repairs, *ARM_COLUMNS, "base", "choice"):
        rows.append([*key, str(len(seeds)), *map(number, seeds[measures].mean())])
    header = ["Model", "Variant", "Method", "Base", "Choice", "Seeds"]
    header += ["F1 before", "F1 after", "Gap before", "Gap after"]
    title = "What each repair chose, and its scores on the rows that it chose on"
    return View(title, header, rows, text_columns=5)
