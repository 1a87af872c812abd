"""What a repair is given, what it tries, and the rule that chooses among its trials."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from biastrace.repairs.selection import Measured, Selection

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
class Problem:
    classifier: Classifier
    selection: Selection
    training: pd.DataFrame
    """The base's training rows."""
    max_f1_loss: float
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

    def affords(self, measured: Measured) -> bool:
        return within_budget(measured, self.before, self.max_f1_loss)


def within_budget(measured: Measured, before: Measured, max_f1_loss: float) -> bool:
    return before.f1 - measured.f1 <= max_f1_loss + 1e-12


def choose(trials: Sequence[Trial], before: Measured, max_f1_loss: float) -> Trial | None:
    """The first that gives nearly all of the best fall, of those affordable and above noise."""
    helpful = [
        trial
        for trial in trials
        if within_budget(trial.measured, before, max_f1_loss) and trial.measured.beats(before)
    ]
    falls = [trial.measured.fall_from(before) for trial in helpful]
    near_best = (
        t for t, fall in zip(helpful, falls, strict=True) if fall >= NEARLY_ALL * max(falls)
    )
    return next(near_best, None)
