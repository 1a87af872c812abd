"""What labels add: F1, and the recall of each class on texts that mention a term."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from biastrace.data.repair_set.parts import Part
from biastrace.evaluation.repairs.answers import Answers
from biastrace.evaluation.repairs.measures import Measures, from_jackknife, mean_of
from biastrace.stats.classification import Floats, ratio

RECALL = "recall_with_terms"


def labelled_measures(part: Part, model: Answers, truth: Mapping[str, Floats]) -> Measures:
    """`truth` has [output] for each label: 1, 0, or NaN where it does not say."""
    if not part.labels:
        return {}
    texts = np.array([text for text, _ in part.labels], dtype=object)
    true = np.array([truth[label] for _, label in part.labels])
    said = model.said(model.predictor.scores(texts.tolist())) & np.isfinite(true)
    counts = np.stack([said & (true == 1), said, true == 1], axis=1)
    by_text = np.zeros((len(set(texts)), *counts.shape[1:]))
    np.add.at(by_text, pd.factorize(texts)[0], counts)
    total = by_text.sum(0)
    found = {"f1": from_jackknife(float(_f1(total)), _f1(total - by_text), len(texts))}
    mentions = pd.Series(texts).isin(part.mentioning).to_numpy()
    for output in model.outputs:
        if (rows := mentions & (true[:, output] == 1)).any():
            name = f"{RECALL}:{model.predictor.labels[output]}"
            found[name] = mean_of(1.0 * said[rows, output], texts[rows].tolist())
    return found


def _f1(counts: Floats) -> Floats:
    """Weighted by the classes' rows, from [..., hits | said | true, output]."""
    hits, said, true = np.moveaxis(counts, -2, 0)
    weighted = (np.nan_to_num(ratio(2 * hits, said + true)) * true).sum(-1)
    return np.asarray(weighted / np.maximum(true.sum(-1), 1))
