"""The `trade_off` and `recommendation` tables: accuracy against bias, and what to ship."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from biastrace.core.parquet import read_parquet
from biastrace.core.runs import Run
from biastrace.data.terms import TermMatcher
from biastrace.evaluation.arms import ARM_COLUMNS, Arm, by_arm
from biastrace.evaluation.tables.evidence import StudyEvidence
from biastrace.evaluation.tables.intervals import overall_intervals
from biastrace.evaluation.tables.term_auc import Subgroups, positive_scores
from biastrace.evaluation.verdicts.advice import advice
from biastrace.evaluation.verdicts.base import Verdict
from biastrace.evaluation.verdicts.recommendation import Contest, baselines, recommend
from biastrace.stats.classification import defined_mean
from biastrace.stats.term_auc import term_aucs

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
    **dict.fromkeys(["baseline_validation_gap", "chosen_validation_gap"], "float64"),
}

Gaps = Mapping[tuple[str, str], Mapping[Arm, float]]
"""Each arm's gap on the validation rows, by the set and metric that it stands in for."""


def validation_gaps(
    evidence: StudyEvidence,
    files: Mapping[Run, Path],
    rows: pd.DataFrame,
    test_sets: Mapping[str, Path],
) -> Gaps:
    """A test set's terms are looked for in the validation texts that it does not hold itself."""
    gaps, first = {}, next(iter(evidence.validation))
    if "eo_excess" in evidence.sets[first][0].measures:
        excess = {arm: one.mean("eo_excess") for arm, one in evidence.validation.items()}
        gaps["test", "eo_excess"] = excess
    on = evidence.validation[first].on
    for of_set in evidence.sets[first]:
        # Each of the three AUCs must be defined for some term.
        aucs = np.array([of_term[:, 0] for of_term in of_set.terms.values()])
        if on.positive is not None and of_set.terms and np.isfinite(aucs).any(0).all():
            name, texts = of_set.on.name, rows.loc[rows["split"] == "validation", "text"]
            kept = ~texts.isin(read_parquet(test_sets[name], ["text"])["text"]).to_numpy()
            subgroups = Subgroups.find(texts[kept].tolist(), TermMatcher(list(of_set.terms))).rows
            positive, label = on.rows.true[kept] == on.positive, on.labels[on.positive]
            gaps[name, "term_gap"] = {}
            for arm, runs in by_arm(files).items():
                scores = (positive_scores(path, label)[kept] for path in runs.values())
                by_seed = [term_aucs(s, positive=positive, subgroups=subgroups).T for s in scores]
                gaps[name, "term_gap"][arm] = 1 - float(defined_mean(np.array(by_seed)).mean())
    return gaps


def trade_offs(
    evidence: StudyEvidence, gaps: Gaps, verdicts: Sequence[Verdict], max_f1_loss: float
) -> dict[str, pd.DataFrame]:
    points, choices = [], []
    by_set = {(arm, one.on.name): one for arm, sets in evidence.sets.items() for one in sets}
    for (name, metric), gap_of in gaps.items():
        for baseline, arms in baselines(list(evidence.sets)).items():
            if len(arms) < 2:
                continue
            contest = Contest(
                baseline=baseline,
                validation_gaps={arm: gap_of[arm] for arm in arms},
                metric=metric,
                max_f1_loss=max_f1_loss,
                validation=evidence.validation,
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
    for arm, gap in contest.validation_gaps.items():
        point: dict[str, Any] = {
            **arm._asdict(),
            "validation_f1": contest.validation_f1(arm),
            "validation_gap": gap,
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
