"""The clusters of predictions made elsewhere, and notes on rows that repeat."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from biastrace.core.errors import UserError
from biastrace.data.spelling import as_ids, as_numbers
from biastrace.evaluation.clusters import cluster_codes, codes_of
from biastrace.evaluation.outside_rows import Predictions
from biastrace.stats.classification import Codes

TEXT_NAMES = ["text", "comment_text", "hard_text", "sentence", "tweet", "tweet_text", "test_case"]
TEXT_NAMES += ["bio", "biography", "review", "utterance", "testo", "texte", "texto"]
ID_NAMES = ["id", "item", "item_id", "text_id", "post_id", "comment_id", "author", "author_id"]
ID_NAMES += ["user", "user_id", "template", "template_id", "templ_id"]
_FEWEST_TEXTS = 10


def with_clusters(rows: pd.DataFrame, given: Predictions) -> tuple[pd.DataFrame, list[str]]:
    """`rows` with a column `cluster`, if they form any, and notes."""
    links, notes = [], []
    if given.cluster is not None:
        links.append(codes_of(as_ids(given.cluster[rows.index])))
        if len(np.unique(links[0])) == 1:
            raise UserError("cluster: all rows have the same value. Name another column.")
        if without := int(given.cluster[rows.index].isna().sum()):
            notes.append(f"{without:,} rows have no cluster, and each stands alone.")
    unnamed = (name for name in TEXT_NAMES if name in given.others)
    name = next((name for name in unnamed if _reads_as_text(given.others[name])), None)
    texts = given.others[name] if given.text is None and name else given.text
    if texts is not None:
        codes, source = codes_of(texts[rows.index].str.strip().replace("", None)), "text"
        source += f" in the column {name!r}" * (given.text is None)
        if _is_a_category(codes, rows.get("predicted", rows.get("score"))):
            notes.append(
                f"There are under {_FEWEST_TEXTS} texts, and rows with the same {source} "
                "get different predictions. They count as independent, so the results hold for "
                "these texts alone."
            )
        elif repeats := len(codes) - len(np.unique(codes)):
            links.append(codes)
            notes.append(
                f"{repeats:,} of {len(codes):,} rows repeat an earlier {source}. Rows with the "
                "same text count as one cluster."
            )
    cluster = cluster_codes(*links)
    if given.cluster is None:
        notes += _hints(rows, given, cluster)
    if cluster is None:
        return rows, notes
    count = len(np.unique(cluster))
    notes.append(f"Tests and intervals are over {count:,} clusters, not over {len(rows):,} rows.")
    return rows.assign(cluster=cluster), notes


def _reads_as_text(values: "pd.Series[str]") -> bool:
    """A column that nobody named may be numbers or a status, whatever it is called."""
    return values.nunique() >= _FEWEST_TEXTS and bool(
        as_numbers(values.dropna()[:100]).isna().any()
    )


def _is_a_category(texts: Codes, outputs: "pd.Series[str] | None") -> bool:
    """A handful of values that do not settle the prediction are not what the model read."""
    if outputs is None or len(np.unique(texts)) >= _FEWEST_TEXTS:
        return False
    return bool((outputs.groupby(texts).nunique() > 1).any())


def _hints(rows: pd.DataFrame, given: Predictions, cluster: Codes | None) -> Iterator[str]:
    units = pd.Series(np.arange(len(rows)) if cluster is None else cluster)
    for name in (name for name in ID_NAMES if name in given.others):
        codes = codes_of(given.others[name][rows.index])
        if (count := len(np.unique(codes))) > 1 and (units.groupby(codes).nunique() > 1).any():
            yield (
                f"The column {name!r} repeats: it has {count:,} values in {len(rows):,} rows. If "
                "rows with the same value are not independent, name it as `cluster`, or the tests "
                "and intervals will be wrong."
            )
