"""What a repair is given, what it tries, and the rule that chooses among its trials."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from biastrace.methods.repair.selection import Measured, Selection

if TYPE_CHECKING:
    from biastrace.models.classifier import Classifier
    from biastrace.models.packing import Tokens

NEARLY_ALL = 0.9


@dataclass(frozen=True, kw_only=True)
class Trial:
    edit: Callable[[Classifier], None]
    choice: str
    """The edit in plain words."""
    settings: dict[str, Any]
    measured: Measured


@dataclass(frozen=True, kw_only=True)
class Demands:
    max_f1_loss: float
    min_standard_errors: float

    def afford(self, after: Measured, before: Measured) -> bool:
        """On skewed data, a constant model has no gap and loses hardly any F1."""
        keeps_learning = after.lead >= min(before.lead, before.lead / 2)
        return keeps_learning and before.f1 - after.f1 <= self.max_f1_loss + 1e-12

    def notice(self, after: Measured, before: Measured) -> bool:
        return after.beats(before, self.min_standard_errors)


@dataclass(frozen=True, kw_only=True)
class Problem:
    classifier: Classifier
    selection: Selection
    training: pd.DataFrame
    """The base's training rows."""
    demands: Demands
    seed: int

    @cached_property
    def tokens(self) -> list[Tokens]:
        return self.classifier.encode(self.selection.texts)

    @cached_property
    def before(self) -> Measured:
        return self.measure()

    def measure(self) -> Measured:
        """The classifier as it now is."""
        probabilities = self.classifier.probabilities(self.tokens)
        return self.selection.measure(self.selection.outputs_of(probabilities))

    def attempt(
        self, edit: Callable[[Classifier], None], *, choice: str, settings: dict[str, Any]
    ) -> Trial:
        """Measure an edit, and undo it."""
        model = self.classifier.model
        original = {name: one.to("cpu", copy=True) for name, one in model.state_dict().items()}
        edit(self.classifier)
        measured = self.measure()
        model.load_state_dict(original)
        return Trial(edit=edit, choice=choice, settings=settings, measured=measured)


def choose(trials: Sequence[Trial], before: Measured, demands: Demands) -> Trial | None:
    """The first that gives nearly all of the best fall, of those affordable and above noise."""
    helpful = [
        trial
        for trial in trials
        if demands.afford(trial.measured, before) and demands.notice(trial.measured, before)
    ]
    enough = NEARLY_ALL * max((trial.measured.fall_from(before) for trial in helpful), default=0)
    return next((trial for trial in helpful if trial.measured.fall_from(before) >= enough), None)
