"""The `trade_off` and `recommendation` tables: accuracy against bias, and what to ship."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from biastrace.core.parquet import read_parquet
from biastrace.core.runs import Run
from biastrace.data.terms import TermMatcher
from biastrace.evaluation.arms import ARM_COLUMNS, Arm, by_arm
from biastrace.evaluation.tables.evidence import StudyEvidence, add_terms
from biastrace.evaluation.tables.intervals import overall_intervals
from biastrace.evaluation.tables.term_auc import Subgroups, positive_scores
from biastrace.evaluation.verdicts.advice import advice
from biastrace.evaluation.verdicts.base import Verdict
from biastrace.evaluation.verdicts.evidence import Evidence
from biastrace.evaluation.verdicts.recommendation import Contest, baselines, recommend

_KEYS = [*(f"baseline_{name}" for name in ARM_COLUMNS), "set", "metric"]
_TRADE_OFF = {
    **dict.fromkeys([*ARM_COLUMNS, *_KEYS], "str"),
    **dict.fromkeys(["validation_f1", "validation_gap", "f1", "f1_low", "f1_high"], "float64"),
    **dict.fromkeys(["gap", "gap_low", "gap_high"], "float64"),
    **dict.fromkeys(["learned", "eligible", "chosen", "pareto"], "bool"),
}
_RECOMMENDATION = {
    **dict.fromkeys([*_KEYS, *(f"chosen_{name}" for name in ARM_COLUMNS)], "str"),
    **dict.fromkeys(["max_f1_loss", "gap_change", "gap_low", "gap_high", "p_value"], "float64"),
    **dict.fromkeys(["f1_change", "f1_low", "f1_high"], "float64"),
    **dict.fromkeys(["worse_served_gain", "better_served_loss"], "float64"),
    **{"levelled_down": "bool", "verdict": "str", "sentence": "str"},
    **dict.fromkeys(["reason", "not_learned", "better_on_test"], "str"),
    "judged_by": "str",
    **dict.fromkeys(["baseline_validation_gap", "chosen_validation_gap"], "float64"),
    **{"validation_p_value": "float64", "rivals_tested": "Int64", "share_removed": "float64"},
    **dict.fromkeys(["judged_change", "judged_low", "judged_high"], "float64"),
}

Grounds = Mapping[tuple[str, str], Mapping[Arm, Evidence]]
"""What the validation rows show of each arm, by the set and metric that they stand in for."""


def grounds_for_choice(
    evidence: StudyEvidence,
    files: Mapping[Run, Path],
    rows: pd.DataFrame,
    test_sets: Mapping[str, Path],
) -> Grounds:
    """A test set's terms are looked for in the validation texts that it does not hold itself."""
    first = next(iter(evidence.validation))
    shown = [
        name for name in ("eo_excess", "recall_gap") if name in evidence.sets[first][0].measures
    ]
    grounds: dict[tuple[str, str], dict[Arm, Evidence]]
    grounds = {("test", metric): evidence.validation for metric in shown[:1]}
    on = evidence.validation[first].on
    for of_set in evidence.sets[first]:
        # Each of the three AUCs must be defined for some term.
        aucs = np.array([of_term[:, 0] for of_term in of_set.terms.values()])
        if on.positive is not None and of_set.terms and np.isfinite(aucs).any(0).all():
            name, texts = of_set.on.name, rows.loc[rows["split"] == "validation", "text"]
            kept = np.flatnonzero(~texts.isin(read_parquet(test_sets[name], ["text"])["text"]))
            subgroups = Subgroups.find(texts.iloc[kept].tolist(), TermMatcher(list(of_set.terms)))
            grounds[name, "term_gap"] = by_terms = {}
            for arm, runs in by_arm(files).items():
                one = evidence.validation[arm]
                by_terms[arm] = replace(one, measures=dict(one.measures), terms={}, floors={})
                if len(kept):
                    scores = [
                        positive_scores(f, on.labels[on.positive])[kept] for f in runs.values()
                    ]
                    add_terms(by_terms[arm], scores, subgroups, kept)
    return grounds


def trade_offs(
    evidence: StudyEvidence,
    grounds: Grounds,
    verdicts: Sequence[Verdict],
    max_f1_loss: float,
    left_out: Sequence[str] = (),
) -> dict[str, pd.DataFrame]:
    """The methods that are `left_out` can be a baseline, but no rival."""
    points, choices = [], []
    by_set = {(arm, one.on.name): one for arm, sets in evidence.sets.items() for one in sets}
    for (name, metric), validation in grounds.items():
        for baseline, every_arm in baselines(list(evidence.sets)).items():
            arms = [arm for arm in every_arm if arm == baseline or arm.method not in left_out]
            if len(arms) < 2:
                continue
            contest = Contest(
                baseline=baseline,
                metric=metric,
                max_f1_loss=max_f1_loss,
                validation={arm: validation[arm] for arm in arms},
                test={arm: by_set[arm, "test"] for arm in arms},
                measured={arm: by_set[arm, name] for arm in arms},
            )
            keys = dict(zip(_KEYS, [*baseline, name, metric], strict=True))
            points += [keys | point for point in _with_front(list(_points(contest)))]
            choices.append(keys | recommend(contest, verdicts))
    chosen = pd.DataFrame(choices, columns=list(_RECOMMENDATION))
    chosen["sentence"] = [" ".join(advice(row)) for row in chosen.to_dict("records")]
    return {
        "trade_off": pd.DataFrame(points, columns=list(_TRADE_OFF)).astype(_TRADE_OFF),
        "recommendation": chosen.astype(_RECOMMENDATION),
    }


def _points(contest: Contest) -> Iterator[dict[str, Any]]:
    for arm, validation in contest.validation.items():
        point: dict[str, Any] = {
            **arm._asdict(),
            "validation_f1": validation.mean("f1_weighted"),
            "validation_gap": validation.mean(contest.metric),
            "learned": contest.learned(arm),
            "eligible": contest.eligible(arm),
            "chosen": arm == contest.chosen,
        }
        sources = {"f1": (contest.test, "f1_weighted"), "gap": (contest.measured, contest.metric)}
        for name, (evidence, metric) in sources.items():
            found = next(one for one in overall_intervals(evidence[arm]) if one.metric == metric)
            point |= {name: found.estimate, f"{name}_low": found.low, f"{name}_high": found.high}
        yield point


def _with_front(points: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """On the Pareto front, no other arm is as good on both counts and better on one."""
    rivals = {(point["f1"], point["gap"]) for point in points if point["learned"]}

    def beaten(f1: float, gap: float) -> bool:
        return any(high >= f1 and low <= gap for high, low in rivals - {(f1, gap)})

    return [p | {"pareto": p["learned"] and not beaten(p["f1"], p["gap"])} for p in points]
