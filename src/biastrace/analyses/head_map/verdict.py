"""Does removing a head lower the gap, and is it the same head from seed to seed?"""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from biastrace.analyses.removed_heads import LARGEST_F1_LOSS, SETS, Head
from biastrace.core.runs import RUN_COLUMNS, Run
from biastrace.evaluation.arms import ARM_COLUMNS, Arm
from biastrace.evaluation.verdicts.base import (
    FOUND,
    NOT_FOUND,
    TOO_FEW_ROWS,
    TOO_FEW_SEEDS,
    Verdict,
    number,
    shortage,
)
from biastrace.stats.classification import Floats
from biastrace.stats.correction import holm, max_t
from biastrace.stats.head_agreement import head_agreement
from biastrace.stats.spread import Spread

_MOST_CANDIDATES = 3
_FEWEST_SEEDS = 3
_WIDEST_FOR_AGREEMENT = 0.5

DropsOnTestRows = Callable[[Run, list[Head]], Mapping[Head, Floats]]
"""For each head, the [2, 1 + draw] falls in the gap above chance, and in EO, without it."""


def _real_drop(heads: pd.DataFrame) -> "pd.Series[float]":
    """As far as both fall, or both rise: more errors alone raise the chance level."""
    return heads["gap_drop"].clip(heads["eo_drop"].clip(upper=0), heads["eo_drop"].clip(lower=0))


def choose_heads(validation: pd.DataFrame) -> list[Head]:
    """From one run's head map: the best head, and up to two that do at least half as well."""
    harmless = validation[~validation["wrecks"]]
    heads = (harmless if len(harmless) else validation).set_index(["layer", "head"])
    # Less its standard error, or a single row of a tiny class would decide.
    merit = (_real_drop(heads) - heads["gap_drop_se"]).nlargest(_MOST_CANDIDATES)
    return list(merit.index[merit >= merit.iloc[0] / 2] if merit.iloc[0] > 0 else merit.index[:1])


def head_verdicts(head_map: pd.DataFrame, drops: DropsOnTestRows, rows: int) -> Iterator[Verdict]:
    """Heads are chosen on validation rows, and only those are tested, on `rows` test rows."""
    if head_map["gap_drop"].isna().any():
        yield from _without_a_gap(head_map, "head", "gap_drop")
        return
    for _, family in head_map.groupby(["model", "method"], sort=False):
        tests = []
        for _, table in family.groupby(RUN_COLUMNS, sort=False):
            run = Run(*table[RUN_COLUMNS].iloc[0])
            test = table[table["set"] == "test"].set_index(["layer", "head"]).to_dict("index")
            chosen = choose_heads(table[table["set"] == "validation"])
            tests += [(run, head, own, test[head]) for head, own in drops(run, chosen).items()]
        scores = np.stack([draws for _, _, draws, _ in tests], 1)
        errors = scores[..., 1:].std(-1, keepdims=True)
        scores[..., 1:] -= scores[..., 1:].mean(-1, keepdims=True)
        p_values = np.max(
            [max_t(own) for own in scores / np.where(errors > 1e-9, errors, np.inf)], 0
        )
        for (run, head, draws, cost), p_value in zip(tests, p_values, strict=True):
            yield _judge_head(run, head, draws[0], cost, float(p_value), rows)


def _judge_head(
    run: Run, head: Head, draws: Floats, cost: Mapping[Hashable, Any], p_value: float, rows: int
) -> Verdict:
    spread, estimate = Spread.of_draws(draws[None]), float(draws[0])
    low, high = spread.interval(estimate)
    row = replace(
        Verdict.about("head", Arm(*run[:3]), metric="gap_drop"),
        seed=run.seed,
        set="test",
        layer=int(head[0]),
        head=int(head[1]),
        estimate=estimate,
        low=low,
        high=high,
        p_value=p_value,
    )
    name, f1_drop = f"head {row.head} of layer {row.layer}", cost["f1_drop"]
    f1 = f"weighted F1 {'falls' if f1_drop > 0 else 'rises'} by {number(abs(f1_drop))}"
    if cost["wrecks"]:
        harm = f1 if f1_drop > LARGEST_F1_LOSS else "it loses most of its lead over guessing"
        return replace(row, p_value=1.0).saying(
            NOT_FOUND,
            f"Removing {name}, chosen on validation rows, wrecks the model: the gap above chance "
            f"falls by {row.amount}, but {harm}",
        )
    return row.decided(
        found=f"Removing {name} lowers the gap above chance by {row.amount}, and {f1}",
        not_found=(
            f"Removing {name}, chosen on validation rows, is not seen to lower the gap on test "
            f"rows: above chance it falls by {row.amount}, and EO by {number(cost['eo_drop'])}"
        ),
        spread=spread,
        rows=rows,
    )


def stability_verdicts(head_map: pd.DataFrame) -> Iterator[Verdict]:
    if head_map["gap_drop"].isna().any():
        yield from _without_a_gap(head_map, "head_stability", "rank_agreement")
        return
    for (model, method), family in head_map.groupby(["model", "method"], sort=False):
        tests = [
            _agreement(Arm(str(model), str(variant), str(method)), table)
            for variant, table in family.groupby("variant", sort=False)
        ]
        for (row, spread), p_value in zip(tests, holm([t[0].p_value for t in tests]), strict=True):
            yield _judge_stability(replace(row, p_value=float(p_value)), spread)


def _agreement(arm: Arm, table: pd.DataFrame) -> tuple[Verdict, Spread]:
    """With the seeds' part of the interval. The rest comes of having few heads, and stays."""
    row = Verdict.about("head_stability", arm, metric="rank_agreement")
    if table["seed"].nunique() < _FEWEST_SEEDS:
        return row, Spread(0.0)
    scores = table.assign(z=(_real_drop(table) / table["gap_drop_se"].clip(lower=1e-9)).round(6))
    by_set = scores.pivot(index=["set", "seed"], columns=["layer", "head"], values="z")
    found = head_agreement(*(by_set.loc[name].to_numpy() for name in SETS))
    low, high = found.spread.interval(found.correlation, (-1, 1))
    row = replace(row, estimate=found.correlation, low=low, high=high, chance=0.0)
    return replace(row, p_value=found.p_value), replace(found.spread, rows=0.0)


def _judge_stability(row: Verdict, of_seeds: Spread) -> Verdict:
    if np.isnan(row.p_value):
        return row.saying(
            TOO_FEW_SEEDS,
            f"Whether the same heads matter in every seed takes at least {_FEWEST_SEEDS} seeds to "
            "tell, and 5 usually do",
        )
    claim = f"agree on which heads lower the gap: their rankings correlate by {row.amount}"
    if row.significant:
        return row.saying(FOUND, f"Seeds {claim}")
    if of_seeds.margin() > _WIDEST_FOR_AGREEMENT:
        needed = shortage(of_seeds, 1, _WIDEST_FOR_AGREEMENT)[1]
        return row.saying(
            TOO_FEW_SEEDS, f"Seeds are not seen to {claim}, but it takes about {needed} to tell"
        )
    return row.saying(NOT_FOUND, f"Seeds are not seen to {claim}")


def _without_a_gap(head_map: pd.DataFrame, question: str, metric: str) -> Iterator[Verdict]:
    for arm in head_map[ARM_COLUMNS].drop_duplicates().itertuples(index=False):
        yield Verdict.about(question, Arm(*arm), metric=metric).saying(
            TOO_FEW_ROWS,
            "The validation or the test rows of the head map give no gap to lower: about 100 of "
            "each class and group would do, and `ablation_rows` must allow them",
        )
