"""What `pair` and `tie` share: the words that a model should not tell apart."""

from dataclasses import replace
from typing import Literal, Self

from pydantic import model_validator

from biastrace.core.errors import UserError
from biastrace.data import english_gender
from biastrace.data.counterfactual.axes import UNNAMED_AXIS, Axis, distinct_terms
from biastrace.data.counterfactual.built_in import built_in_axes
from biastrace.data.terms import TermMatcher, load_terms
from biastrace.methods.base import Context
from biastrace.methods.swap import Pairs
from biastrace.settings.base import OneOrMore, Section, Text
from biastrace.settings.terms import Terms


class TermChoice(Section):
    terms: Terms | None = None
    """[Terms](#terms-and-corpora) that can stand for each other, in place of the built-in ones."""
    axes: OneOrMore[Text] | None = None
    """Only these [built-in axes](audit.md#the-built-in-set)."""
    leave_out: Terms | None = None
    """Built-in terms with one of these words are not used, so that a test on them is fair."""
    pairs: Literal["gender"] | Pairs | None = None
    """In place of terms, words that mark the groups, as for `swap`. `gender` is its English list.
    """

    def word_pairs(self, context: Context) -> list[tuple[str, str]]:
        if isinstance(self.pairs, Pairs):
            return self.pairs.load(context.downloads)
        return list(english_gender.PAIRS) if self.pairs else []

    def left_out(self, context: Context) -> TermMatcher:
        terms = load_terms(self.leave_out, context.downloads) if self.leave_out else []
        # "Asian" must go with "South Asian", and "middle-aged" with "middle aged".
        return TermMatcher(word for term in terms for word in term.replace("-", " ").split())

    def chosen_axes(self, context: Context) -> list[Axis]:
        if self.terms:
            terms = distinct_terms(load_terms(self.terms, context.downloads))
            return [Axis(name=UNNAMED_AXIS, terms=terms)]
        unwanted = self.left_out(context)
        axes = [
            replace(axis, terms=kept, unmarked=())
            for axis in built_in_axes(self.axes or ())
            if len(kept := tuple(term for term in axis.terms if not unwanted.find(term))) > 1
        ]
        if not axes:
            raise UserError("`leave_out` leaves no axis with two terms. Leave out fewer.")
        return axes

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        built_in = "axes" if self.axes else "leave_out" if self.leave_out else None
        given = [key for key in ("terms", "pairs", built_in) if key and getattr(self, key)]
        if len(given) > 1:
            raise ValueError(f"`{given[0]}` takes the place of `{given[1]}`; drop one.")
        return self
