"""Accuracy measures, from confusion matrices of shape [..., true class, predicted class].

What the counts cannot give is NaN.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Codes = NDArray[np.integer[Any]]
Counts = NDArray[np.number[Any]]
Floats = NDArray[np.float64]


def ratio(numerator: Counts, denominator: Counts) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(denominator > 0, np.divide(numerator, denominator, dtype=float), np.nan)


def defined_mean(values: Floats) -> Floats:
    """Over the last axis, leaving NaN out."""
    return ratio(np.nansum(values, -1), (~np.isnan(values)).sum(-1))


def confusion(*, true: Codes, predicted: Codes, classes: int) -> Counts:
    cells = true.astype(np.int64) * classes + predicted
    return np.bincount(cells, minlength=classes**2).reshape(classes, classes)


def _hits(counts: Counts) -> Counts:
    return np.diagonal(counts, axis1=-2, axis2=-1)


def class_f1(counts: Counts) -> Floats:
    """NaN for a class that is neither present nor predicted."""
    return ratio(2 * _hits(counts), counts.sum(-1) + counts.sum(-2))


def accuracy_measures(counts: Counts, positive: int | None = None) -> dict[str, Floats]:
    """With `positive`, also that class's F1 and error rates against the rest."""
    totals = {"hits": _hits(counts), "support": counts.sum(-1), "predicted": counts.sum(-2)}
    return measures_of_totals(**totals, positive=positive)


def measures_of_totals(
    *, hits: Counts, support: Counts, predicted: Counts, positive: int | None
) -> dict[str, Floats]:
    """From [..., class] counts of right predictions, of rows, and of predictions."""
    total, f1 = support.sum(-1), ratio(2 * hits, support + predicted)
    measures = {
        "accuracy": ratio(hits.sum(-1), total),
        "balanced_accuracy": defined_mean(ratio(hits, support)),
        "f1_weighted": ratio(np.nansum(f1 * support, -1), total),
        "f1_macro": defined_mean(f1),
    }
    if positive is not None:
        found, present = hits[..., positive], support[..., positive]
        measures["f1_positive"] = np.where(present > 0, f1[..., positive], np.nan)
        measures["fpr"] = ratio(predicted[..., positive] - found, total - present)
        measures["fnr"] = ratio(present - found, present)
    return measures
