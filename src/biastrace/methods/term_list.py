"""What the methods that work from a list of identity terms share."""

import pandas as pd

from biastrace.core.errors import UserError, listing
from biastrace.data.terms import TermMatcher, load_terms
from biastrace.methods.base import Context, Method
from biastrace.settings.terms import Terms


class TermListMethod(Method):
    terms: Terms
    """The identity [terms](#terms-and-corpora)."""

    def matcher(self, context: Context) -> TermMatcher:
        return TermMatcher(load_terms(self.terms, context.downloads))

    def check(self, training: pd.DataFrame, context: Context) -> None:
        matcher = self.matcher(context)
        if not any(matcher.find(text) for text in training["text"]):
            raise UserError(
                f"No training text mentions any of the terms ({listing(matcher.terms, 5)}), so "
                "the method would equal plain fine-tuning. Check `terms`."
            )
