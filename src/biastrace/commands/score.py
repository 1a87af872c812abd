"""`biastrace score`: predictions from a file."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from biastrace.core.errors import about
from biastrace.data.reading.options import DETECT_ALL, ReadOptions, keys_as_options
from biastrace.data.reading.table import read_columns
from biastrace.data.terms import read_terms
from biastrace.evaluation.audit import Audit
from biastrace.evaluation.outside_predictions import Predictions, audit_predictions


def score_file(
    path: Path,
    *,
    label: str,
    predicted: str | None,
    groups: Sequence[str],
    score: str | None,
    text: str | None,
    terms: Path | None,
    positive: str | None,
    options: ReadOptions,
) -> Audit:
    names = [name for name in (label, predicted, *groups, score, text) if name is not None]
    with keys_as_options():
        table = read_columns(path, list(dict.fromkeys(names)), options=options)
    words = None if terms is None else read_terms(terms, DETECT_ALL)

    def column(name: str | None) -> "pd.Series[str] | None":
        return None if name is None else table[name]

    given = Predictions(
        label=table[label],
        predicted=column(predicted),
        groups=table[list(dict.fromkeys(groups))],
        scores=column(score),
        text=column(text),
    )
    with about(str(path)):
        return audit_predictions(given, positive=positive, terms=words)
