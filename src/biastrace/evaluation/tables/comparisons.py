"""Each method against its rivals, as in Attanasio et al. 2022.

`significance` is their bootstrap on the F1 scores. `errors`, after their Table 3, holds the test
rows that one method gets right and its rivals wrong: row ids, and no texts.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from biastrace.core.parquet import read_facts
from biastrace.core.tables import stack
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


def rows_only_one_gets_right(predictions: Sequence[Path], against: Sequence[str]) -> pd.DataFrame:
    """Right and wrong mean in more than half of the seeds.

    A method's rivals are the others in `against`; if there are none, all other methods.
    """
    files = files_by_set(predictions)["test"]
    rows, labels = rows_of(files), read_facts(next(iter(files.values())))["labels"]
    true = class_codes(rows["label"], labels)
    right = {
        arm: np.mean([read_predicted(path, rows, labels) == true for path in paths.values()], 0)
        for arm, paths in by_arm(files).items()
    }
    methods = list(dict.fromkeys(arm.method for arm in right))
    parts = []
    for arm, share in right.items():
        others = rivals(arm, against, right) or rivals(arm, methods, right)
        best_other = np.max([right[other] for other in others] or [np.ones(len(rows))], axis=0)
        table = pd.DataFrame(
            {
                **arm._asdict(),
                "against": " ".join(other.method for other in others),
                "row_id": rows["row_id"],
                "label": rows["label"],
                "right_share": share,
                "rivals_right_share": best_other,
            }
        )
        parts.append(table[(share > 0.5) & (best_other < 0.5)])
    return stack(parts)
