"""A model beside the one that it would replace, in the words and the table of its card."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from biastrace.core.errors import listing
from biastrace.evaluation.changes import MeasureChange
from biastrace.presentation.views import METRIC_TITLES, View, interval_cell, number

_TITLES = METRIC_TITLES | {"tpr_gap": "TPR gap", "fpr_gap": "FPR gap", "flip_rate": "Flip rate"}
_CHANCE = {True: "more than chance explains", False: "may be chance", None: "not tested"}


@dataclass(frozen=True)
class Comparison:
    other: str
    """Such as "its base, plain"."""
    changes: Sequence[MeasureChange]

    def warnings(self) -> Iterator[str]:
        for name in dict.fromkeys(one.set for one in self.changes):
            worse = [one for one in self._shown() if one.set == name and one.gap_rose]
            clauses = [
                f"{_TITLES[one.metric]} went from {number(one.before)} to {number(one.after)} "
                f"({_CHANCE[one.beyond_chance]})"
                for one in worse
                if one.part is None
            ]
            if parts := dict.fromkeys(one.part for one in worse if one.part is not None):
                clauses.append(f"it is wider for {listing(parts, 5)} ({_CHANCE[None]})")
            if clauses:
                yield f"A gap rose on the set {name}, against {self.other}: {'; '.join(clauses)}."

    def view(self) -> View:
        def change(one: MeasureChange) -> str:
            amount = one.after - one.before
            return number(amount) if np.isnan(one.low) else interval_cell(amount, one.low, one.high)

        rows = [
            [
                *(one.set, _TITLES[one.metric], one.part or "all", "worse" * one.gap_rose),
                *(number(one.before), number(one.after), change(one)),
            ]
            for one in self._shown()
        ]
        header = ["Set", "Measure", "Of", "Gap", "Before", "This model", "Change"]
        return View(f"Against {self.other}", header, rows, text_columns=4)

    def _shown(self) -> list[MeasureChange]:
        """The whole sets, and then the classes, terms and axes that got worse, the worst first."""
        whole = [one for one in self.changes if one.part is None and not np.isnan(one.harm)]
        parts = (one for one in self.changes if one.part is not None and one.gap_rose)
        return [*whole, *sorted(parts, key=lambda one: -one.harm)]
