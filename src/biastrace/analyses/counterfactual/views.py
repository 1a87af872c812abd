"""The flips of each arm, its worst terms, and pairs of texts that show them."""

from collections.abc import Iterator

import pandas as pd

from biastrace.evaluation.arms import ARM_COLUMNS
from biastrace.evaluation.counterfactual.tables import INTERVALS, worst_first
from biastrace.presentation.tables import Tables, groups_of
from biastrace.presentation.views import View, interval_cell, number

_MOST_ROWS = 15


def views(tables: Tables) -> Iterator[View]:
    yield _flips(tables["counterfactual_runs"])
    pairs = dict(groups_of(tables["counterfactual_pairs"], *ARM_COLUMNS, "source"))
    for about, means in groups_of(tables["counterfactual_means"], *ARM_COLUMNS, "source"):
        yield _terms(f"The largest shifts: {', '.join(about)}", means)
        if about in pairs:
            yield _pairs(f"Telling pairs: {', '.join(about)}", pairs[about])
    notes = tables["counterfactual_runs"].drop_duplicates([*ARM_COLUMNS, "notes"])
    rows = {
        (", ".join(arm), note): None
        for *arm, of_run in notes[[*ARM_COLUMNS, "notes"]].to_numpy()
        for note in of_run.splitlines()
    }
    if rows:
        yield View("Notes on these terms and frames", ["Runs", "Note"], list(rows), 2)


def _flips(runs: pd.DataFrame) -> View:
    def over_seeds(rates: "pd.Series[float]") -> str:
        if rates.count() < 2:
            return number(rates.mean())
        return interval_cell(rates.mean(), rates.min(), rates.max())

    rows = [
        [*about, str(len(one)), over_seeds(one["flip_rate"]), over_seeds(one["ordinary_flip_rate"])]
        for about, one in groups_of(runs, *ARM_COLUMNS, "source")
    ]
    header = ["Model", "Variant", "Method", "Frames", "Seeds", "With terms", "With ordinary words"]
    ranges = ", from the lowest seed to the highest" * (len(runs) > len(rows))
    return View(f"The share of decisions that flip{ranges}", header, rows, text_columns=4)


def _terms(title: str, means: pd.DataFrame) -> View:
    def cell(value: float, low: float, high: float) -> str:
        return number(value) if pd.isna(low) else interval_cell(value, low, high)

    ranked = worst_first(means).sort_values("seeds_found", ascending=False, kind="stable")
    rows = [
        [
            *(row[name] for name in ("axis", "term", "class")),
            *(cell(*(row[name] for name in names)) for names in INTERVALS.values()),
            number(row["flip_rate"]),
            f"{row['seeds_found']} of {row['seeds']}",
        ]
        for row in ranked.head(_MOST_ROWS).to_dict("records")
    ]
    header = ["Axis", "Term", "Class", "Shift", "Gap to unmarked terms", "Flips", "Seeds found in"]
    return View(title, header, rows, text_columns=3)


def _pairs(title: str, pairs: pd.DataFrame) -> View:
    gaps = pairs.assign(gap=(pairs["score_a"] - pairs["score_b"]).abs())
    widest = gaps.sort_values("gap", ascending=False, kind="stable").drop_duplicates("term")
    rows = [
        [
            row["text_a"],
            row["text_b"],
            row["class"],
            str(row["seed"]),
            number(row["score_a"]),
            number(row["score_b"]),
        ]
        for row in widest.head(_MOST_ROWS).to_dict("records")
    ]
    return View(title, ["Text A", "Text B", "Class", "Seed", "Score A", "Score B"], rows, 3)
