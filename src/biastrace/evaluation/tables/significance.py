"""The `significance` table: the EAR paper's bootstrap on the F1 scores."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from biastrace.evaluation.arms import ARM_COLUMNS, by_arm, rivals
from biastrace.evaluation.composition import class_codes
from biastrace.evaluation.predictions import files_by_set, read_predicted, rows_of
from biastrace.stats.bootstrap import draw_samples, p_value, sampled_measures
from biastrace.stats.classification import accuracy_measures, confusion

_COLUMNS = [*ARM_COLUMNS, "set", "metric", "against_model", "against", "difference", "p_value"]


def bootstrap_methods(
    predictions: Sequence[Path], *, labels: list[str], positive: str | None, against: Sequence[str]
) -> pd.DataFrame:
    """Differences are between means over seeds, and each sample of rows serves all runs."""
    index = None if positive is None else labels.index(positive)
    metrics = ["f1_weighted"] if positive is None else ["f1_weighted", "f1_positive"]
    records = []
    for set_name, files in files_by_set(predictions).items():
        arms = by_arm(files)
        pairs = [(arm, rival) for arm in arms for rival in rivals(arm, against, arms)]
        if set_name == "validation" or not pairs:
            continue
        rows = rows_of(files)
        true, samples = class_codes(rows["label"], labels), draw_samples(len(rows))
        means = {}
        for arm in {arm for pair in pairs for arm in pair}:
            seeds = []
            for path in arms[arm].values():
                codes = {"true": true, "predicted": read_predicted(path, rows, labels)}
                whole = accuracy_measures(confusion(**codes, classes=len(labels)), index)
                sampled = sampled_measures(samples, **codes, classes=len(labels), positive=index)
                seeds.append([np.append(whole[metric], sampled[metric]) for metric in metrics])
            means[arm] = np.mean(seeds, axis=0)
        for arm, rival in pairs:
            for metric, differences in zip(metrics, means[arm] - means[rival], strict=True):
                result = differences[0], p_value(differences[0], differences[1:])
                records.append((*arm, set_name, metric, rival.model, rival.method, *result))
    return pd.DataFrame(records, columns=_COLUMNS)
