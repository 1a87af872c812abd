"""The `errors` table: test rows that one method gets right and its rivals wrong.

After Attanasio et al. 2022, Table 3. It holds row ids and no texts.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from biastrace.core.parquet import read_facts
from biastrace.core.tables import stack
from biastrace.evaluation.arms import by_arm, rivals
from biastrace.evaluation.composition import class_codes
from biastrace.evaluation.predictions import files_by_set, read_predicted, rows_of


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
