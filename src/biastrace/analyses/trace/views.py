"""Every run's effect, circuit and controls."""

from collections.abc import Iterator

from biastrace.evaluation.arms import ARM_COLUMNS
from biastrace.presentation.shares import share_cell
from biastrace.presentation.tables import Tables, groups_of
from biastrace.presentation.views import UNDEFINED, View, interval_cell, number

_SHARES = {
    "circuit": "The circuit removes",
    "random": "Random heads remove",
    "ordinary": "Of ordinary words",
    "embedding": "From the embedding",
}


def views(tables: Tables) -> Iterator[View]:
    runs = tables["trace_contrasts"]
    for (term, other, label), table in groups_of(runs, "term", "other", "class"):
        rows = [
            [
                ", ".join(row[name] for name in ARM_COLUMNS),
                str(row["seed"]),
                row["verdict"].replace("_", " "),
                row["circuit"] or UNDEFINED,
                _effect(row["effect"], row["effect_low"], row["effect_high"]),
                *(
                    share_cell(*(row[f"{name}_{end}"] for end in ("share", "low", "high")))
                    for name in _SHARES
                ),
            ]
            for row in table.to_dict("records")
        ]
        header = ["Runs", "Seed", "Verdict", "Circuit, as layer.head", "Effect", *_SHARES.values()]
        yield View(f"Every run: “{term}” against “{other}”, on {label}", header, rows, 4)
    notes = {
        (f"“{term}” against “{other}”", note): None
        for term, other, of_run in runs[["term", "other", "notes"]].to_numpy()
        for note in of_run.splitlines()
    }
    if notes:
        yield View("Notes on these traces", ["Contrast", "Note"], list(notes), 2)


def _effect(effect: float, low: float, high: float) -> str:
    return interval_cell(effect, low, high) if low <= high else number(effect)
