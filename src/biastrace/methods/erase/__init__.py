"""Erasing the group from what the final linear layer reads (LEACE, Belrose et al. 2023)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import pandas as pd
from pydantic import AfterValidator, BeforeValidator, Field

from biastrace.core.errors import UserError
from biastrace.data.terms import TermMatcher, load_terms
from biastrace.methods.base import Context
from biastrace.methods.repair import Repair
from biastrace.settings.base import Amount, Count, Positive, as_list, distinct

if TYPE_CHECKING:
    from biastrace.methods.repair.problem import Problem, Trial
    from biastrace.models.families import Shape


class Erase(Repair):
    strengths: Annotated[
        list[Annotated[Positive, Field(le=1)]],
        Field(min_length=1),
        BeforeValidator(as_list),
        AfterValidator(distinct),
    ] = Field([0.25, 0.5, 0.75, 1.0])
    """How far each input moves towards its erased form."""
    by_class: bool = True
    """Also try erasing each class's own difference between the groups."""
    min_standard_errors: Amount = 0.5
    """Lower than for the other repairs, since its trials are few and alike."""
    fit_rows: Count = 20_000
    """A cap on the training rows that the erasure is fitted on."""

    def check(self, training: pd.DataFrame, context: Context) -> None:
        if self.terms:
            matcher = TermMatcher(load_terms(self.terms, context.downloads))
            if not any(matcher.find(text) for text in training["text"]):
                raise UserError(
                    "erase is fitted on training rows, and none of them mentions a term. Check "
                    "`terms`, or give the train split a larger share in `data.split`."
                )
        elif not training.groupby("label")["group"].nunique().ge(2).any():
            raise UserError(
                "erase is fitted on training rows, and no class has such rows of two groups. "
                "Give the train split a larger share in `data.split`."
            )

    def trials(self, problem: Problem) -> list[Trial]:
        from biastrace.methods.erase.erasure import erasure_trials

        return erasure_trials(
            problem,
            strengths=sorted(self.strengths),
            by_class=self.by_class,
            most_rows=self.fit_rows,
        )

    def passes(self, shape: Shape) -> int:
        return len(self.strengths) * (1 + self.by_class)

    def training_texts(self, available: int) -> int:
        return min(available, self.fit_rows)
