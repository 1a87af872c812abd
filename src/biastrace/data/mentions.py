"""Which rows of a test set mention which identity terms."""

from pathlib import Path

import pandas as pd

from biastrace.data.rows import Rows
from biastrace.data.terms import TermMatcher, load_terms
from biastrace.settings.terms import Terms


def find_mentions(rows: pd.DataFrame, terms: Terms, *, match: str, downloads: Path) -> Rows:
    """One `row_id, term` row a mention. The facts list all terms, found or not."""
    matcher = TermMatcher(load_terms(terms, downloads), overlapping=match == "overlapping")
    row, term = matcher.mentions(rows["text"].tolist()).nonzero()
    table = pd.DataFrame(
        {
            "row_id": rows["row_id"].to_numpy()[row],
            "term": pd.array(matcher.terms, dtype="str")[term],
        }
    )
    return Rows(table, {"terms": matcher.terms})
