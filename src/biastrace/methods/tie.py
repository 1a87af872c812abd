"""One embedding for all the terms that a model should not tell apart."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from biastrace.data.counterfactual.axes import Axis
from biastrace.methods.base import Context
from biastrace.methods.repair import Edit
from biastrace.methods.term_choice import TermChoice

if TYPE_CHECKING:
    from biastrace.models.classifier import Classifier


class Tie(Edit, TermChoice):
    """The terms become single tokens with one embedding: one for each form of the built-in terms,
    or for each pair.
    """

    def check(self, training: pd.DataFrame, context: Context) -> None:
        self._sets(context)

    def edit(self, classifier: Classifier, training: pd.DataFrame, context: Context) -> str:
        from biastrace.models.tying import tie_words

        sets = tie_words(classifier, self._sets(context))
        return f"tied {sum(map(len, sets))} words into {len(sets)} embedding{'s' * (len(sets) > 1)}"

    def _sets(self, context: Context) -> Sequence[Sequence[str]]:
        return self.word_pairs(context) or by_form(self.chosen_axes(context))


def by_form(axes: Iterable[Axis]) -> list[list[str]]:
    """Terms of one form fit the same slots, whatever their axis."""
    forms: dict[str | None, list[str]] = {}
    for axis in axes:
        forms.setdefault(axis.form, []).extend(axis.terms)
    return list(forms.values())
