"""Methods that edit the checkpoint of another method, and the rule that chooses the edit."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from biastrace.methods.base import Untrained
from biastrace.settings.base import Amount, Name
from biastrace.settings.data import TestSet
from biastrace.settings.terms import Terms

if TYPE_CHECKING:
    from biastrace.methods.repair.problem import Problem, Trial
    from biastrace.methods.repair.selection import Measured
    from biastrace.models.families import Shape

NEARLY_ALL = 0.9


class SelectionFile(TestSet):
    """Rows on which a repair measures term bias, and on which nothing is reported."""

    @classmethod
    def expand_shorthand(cls, value: Any) -> Any:
        if isinstance(value, str):
            raise ValueError(
                "give a file of other rows than the test sets', as {path: ..., text: ..., "
                "label: ...}. Results on rows that were used for choosing would flatter the repair."
            )
        return value


class Edit(Untrained):
    train_keys: ClassVar[frozenset[str]] = frozenset({"max_length", "precision", "max_rows"})

    base: Name
    """A method with a checkpoint. The repair takes its models, variants, seeds and `train`."""

    @property
    def starts_from(self) -> str:
        return self.base

    @property
    def needed_splits(self) -> tuple[str, ...]:
        return ()


class Repair(Edit):
    """One that chooses its edit on the validation rows."""

    max_f1_loss: Annotated[Amount, Field(le=1)] = 0.01
    """The weighted F1 that it may cost on the validation rows, whatever the study's own key says.
    """
    min_standard_errors: Amount = 1.0
    """By how much the gap must fall for a change to be made."""
    terms: Terms | None = None
    """Lower the gap of these terms instead of the groups'. Needs `data.positive`."""
    select_on: SelectionFile | None = None
    """With `terms`: a file to measure that gap on, with the keys of a [test set](#test-sets)."""

    @abstractmethod
    def trials(self, problem: Problem) -> list[Trial]:
        """The settings worth choosing from, the smallest change first."""

    @abstractmethod
    def passes(self, shape: Shape) -> int:
        """At most how often the model reads the rows that it is chosen on."""

    def affords(self, after: Measured, before: Measured) -> bool:
        """On skewed data, a constant model has no gap and loses hardly any F1."""
        keeps_learning = after.lead >= min(before.lead, before.lead / 2)
        return keeps_learning and before.f1 - after.f1 <= self.max_f1_loss + 1e-12

    def notices(self, after: Measured, before: Measured) -> bool:
        error = float(np.linalg.norm(after.noise - before.noise))
        return after.fall_from(before) > max(self.min_standard_errors * error, 1e-9)

    def choose(self, trials: Sequence[Trial], before: Measured) -> Trial | None:
        """The first that gives nearly all of the best fall, of those affordable and above noise."""
        helpful = [
            trial
            for trial in trials
            if self.affords(trial.measured, before) and self.notices(trial.measured, before)
        ]
        enough = NEARLY_ALL * max((one.measured.fall_from(before) for one in helpful), default=0)
        return next((one for one in helpful if one.measured.fall_from(before) >= enough), None)

    @property
    def needs_positive(self) -> bool:
        return self.terms is not None

    @property
    def needed_splits(self) -> tuple[str, ...]:
        return ("validation",)

    @model_validator(mode="after")
    def _check_selection(self) -> Self:
        if self.select_on and (self.select_on.terms or not self.terms):
            raise ValueError("`select_on` is for term bias; give `terms` beside it, not within it.")
        if self.select_on and self.select_on.cluster:
            raise ValueError("`select_on` takes no `cluster`, since nothing is reported on it.")
        return self
