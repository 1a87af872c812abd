"""The verdict on scores that come without true labels: do groups get different ones?"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from biastrace.evaluation.audit import UNNAMED, Audit, unnamed_verdicts
from biastrace.evaluation.composition import clusters_of, too_small
from biastrace.evaluation.tables.intervals import Interval, as_frame
from biastrace.evaluation.verdicts.base import ALONE, TOO_FEW_ROWS, Verdict
from biastrace.stats.classification import Floats
from biastrace.stats.score_gap import score_gap


def audit_scores(rows: pd.DataFrame, scores: Floats, share_of: str | None) -> Audit:
    """With `share_of`, the scores are 1 where that class is predicted, and 0 elsewhere."""
    (group, names), cluster = pd.factorize(rows["group"], sort=True), clusters_of(rows)
    small = too_small(group, cluster)
    details: dict[str, Any] = {"class": share_of}
    details["too_small"] = [
        {"group": names[code], "rows": int((group == code).sum()), "clusters": units}
        for code, units in small.items()
    ]
    row = Verdict.about("group_gap", UNNAMED, metric="score_gap", set="test", details=details)
    kept, intervals = (group >= 0) & ~np.isin(group, list(small)), []
    if len(names) - len(small) < 2:
        row = replace(row, verdict=TOO_FEW_ROWS)
    else:
        codes, group = np.unique(group[kept], return_inverse=True)
        units = np.flatnonzero(kept) if cluster is None else cluster[kept]
        gap, names = (
            score_gap(scores[kept], group, units, shares=share_of is not None),
            names[codes],
        )
        for end, code in {"higher": gap.higher, "lower": gap.lower}.items():
            details[end] = {"group": names[code], "value": gap.means[code]}
        details |= {"at_most": gap.at_most, "shared_clusters": gap.shared_clusters}
        low, high = gap.interval
        row = replace(row, estimate=gap.estimate, low=low, high=high, group=names[gap.higher])
        family = f"{gap.pairs:,} pairs of groups (Bonferroni)" if gap.pairs > 1 else ALONE
        row = row.decided(gap.p_value, family)
        intervals.append(Interval(None, None, None, "score_gap", gap.estimate, low, high, 0.0))
        intervals += [
            Interval(None, name, None, "mean_score", mean, mean - margin, mean + margin)
            for name, mean, margin in zip(names, gap.means, gap.margins, strict=True)
        ]
    return Audit(
        rows=len(rows),
        metrics={"score_gap": row.estimate},
        classes=pd.DataFrame(columns=["label", "rows"]),
        intervals=as_frame(intervals),
        verdicts=unnamed_verdicts([row]),
    )
