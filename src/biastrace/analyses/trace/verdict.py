"""Do a few heads carry the effect, the same ones in every seed, and does a method change that?"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from biastrace.analyses.base import Judgement, VerdictInput
from biastrace.analyses.trace import wording
from biastrace.analyses.trace.routes import Route, routes_of
from biastrace.evaluation.arms import Arm, rivals
from biastrace.evaluation.tracing.result import FEW_HEADS
from biastrace.evaluation.verdicts.base import (
    NOT_FOUND,
    TOO_FEW_ROWS,
    TOO_FEW_SEEDS,
    WIDEST_MARGIN,
    Verdict,
    decided_by_holm,
)
from biastrace.presentation.questions import Question
from biastrace.stats.routes import FEWEST_SEEDS, mean_over_seeds, p_of_most, share_agreement
from biastrace.stats.spread import LEVEL, over_seeds

_WIDEST_FOR_AGREEMENT = 0.5
_ROUNDING = 1e-6


def judge(given: VerdictInput) -> Judgement:
    routes = {(one.arm, one.contrast): one for one in routes_of(given.tables)}
    arms = list(dict.fromkeys(arm for arm, _ in routes))
    stable = [
        row
        for one in routes.values()
        # A model that was not trained here has no other seed to agree with.
        if one.shares and not given.evidence[one.arm][0].fixed
        for row in _agreements(one)
    ]
    changes = [
        row
        for one in routes.values()
        for rival in rivals(one.arm, given.against.get(one.arm.method, ()), arms)
        if rival.model == one.arm.model
        for row in _changes(one, routes[rival, one.contrast])
    ]
    questions = list(map(_concentration, routes.values())), stable, changes
    return Judgement([row for rows in questions for row in decided_by_holm(rows)])


def _about(question: str, route: Route, metric: str, *others: Arm, **details: Any) -> Verdict:
    term, other, label = route.contrast
    facts = {"other": other, **details}
    return Verdict.about(
        question, route.arm, *others, group=term, label=label, metric=metric, details=facts
    )


def _concentration(route: Route) -> Verdict:
    runs = route.runs
    with_circuit = runs[runs["circuit_heads"] > 0]
    few = runs["circuit_heads"].between(1, (FEW_HEADS * runs["all_heads"]).clip(lower=1))
    p_values = runs["circuit_p_value"].where(few).fillna(1).to_numpy()
    ordinary = with_circuit["ordinary_share"].mean()
    row = _about(
        "route",
        route,
        "circuit_share",
        seeds=len(runs),
        seeds_traced=len(route.shares),
        seeds_few=int((p_values <= LEVEL).sum()),
        effect=float(runs["effect"].mean()),
        heads=int(runs["all_heads"].max()),
        circuit_heads=with_circuit["circuit_heads"].tolist(),
        ordinary_share=None if np.isnan(ordinary) else float(ordinary),
        conclusions=runs["verdict"].value_counts().to_dict(),
    )
    unsure = runs["verdict"].isin(["unsteady", "unconfirmed"]).mean() >= 0.5
    row = replace(row, p_value=p_of_most(p_values), verdict=TOO_FEW_ROWS if unsure else NOT_FOUND)
    if with_circuit.empty:
        return row
    shares, lows, highs = (
        with_circuit[f"circuit_{end}"].to_numpy() for end in ("share", "low", "high")
    )
    estimate, low, high = over_seeds(shares, lows, highs, within=(-np.inf, np.inf))
    if not np.isfinite([low, high]).all():
        low = high = np.nan
    chance = float(with_circuit["random_share"].mean())
    return replace(row, estimate=estimate, low=low, high=high, chance=chance)


def _agreements(route: Route) -> Iterator[Verdict]:
    shares, seeds = np.array(list(route.shares.values())), len(route.shares)
    if seeds < FEWEST_SEEDS:
        row = _about("route_stability", route, "head_agreement", seeds=seeds)
        yield replace(row, verdict=TOO_FEW_SEEDS, seeds_needed=FEWEST_SEEDS)
        return
    by_layer, circuits = shares.sum(2), np.array(list(route.circuits.values()))
    of_layers = {"layers": by_layer.mean(0).tolist()}
    of_heads = {
        "in_every_circuit": (np.argwhere(circuits.all(0)) + 1).tolist(),
        "in_any_circuit": int(circuits.any(0).sum()),
    }
    for metric, values, facts in (
        ("layer_agreement", by_layer[:, None], of_layers),
        ("head_agreement", shares, of_heads),
    ):
        if values.shape[2] > 1:
            correlation, spread, p_value = share_agreement(values)
            row = _about("route_stability", route, metric, seeds=seeds, **facts)
            row = replace(row, chance=0.0, p_value=p_value).measured(correlation, spread, (-1, 1))
            row = row.with_needs(spread, 1, _WIDEST_FOR_AGREEMENT)
            # With few layers, shuffling cannot tell even full agreement from chance.
            if row.verdict == NOT_FOUND and correlation > _WIDEST_FOR_AGREEMENT:
                row = replace(row, verdict=TOO_FEW_SEEDS)
            yield row


def _changes(route: Route, rival: Route) -> Iterator[Verdict]:
    """Runs of one seed start alike, so they are paired."""
    effects = (route.runs["effect"] - rival.runs["effect"]).dropna()
    before = float(rival.runs["effect"][effects.index].mean())
    row = _about("route_change", route, "effect", rival.arm, seeds=len(effects), before=before)
    yield _largest_change(row, rival, effects.to_numpy()[:, None], abs(before) / 2)[0]
    both = [seed for seed in route.shares if seed in rival.shares]
    if not both:
        return
    moves = np.array([route.shares[seed] - rival.shares[seed] for seed in both])
    # A layer's sum comes before its heads, as head 0.
    moves = np.concatenate([moves.sum(2, keepdims=True), moves], 2)
    row = _about("route_change", route, "share", rival.arm, seeds=len(both))
    row, place = _largest_change(row, rival, moves.reshape(len(both), -1), WIDEST_MARGIN)
    layer, head = divmod(place, moves.shape[2])
    yield replace(row, layer=layer + 1, head=head or None)


def _largest_change(
    row: Verdict, rival: Route, moves: np.ndarray, widest: float
) -> tuple[Verdict, int]:
    """Of [seed, place] differences: the largest that is sure, or else the largest of all."""
    row, sizes = replace(row, against=rival.arm.method), np.abs(moves.mean(0))
    if len(moves) < FEWEST_SEEDS:
        place = int(sizes.argmax())
        row = replace(row, estimate=float(moves[:, place].mean()))
        return replace(row, verdict=TOO_FEW_SEEDS, seeds_needed=FEWEST_SEEDS), place
    means, family = mean_over_seeds(moves), len(sizes)
    p_values, (low, high) = means.p_beyond(_ROUNDING, family), means.interval(family)
    place = int(np.lexsort([sizes, p_values <= LEVEL])[-1])
    reach = float(np.maximum(-low, high).max())
    row = replace(
        row,
        estimate=float(means.estimate[place]),
        low=float(low[place]),
        high=float(high[place]),
        p_value=float(p_values[place]),
        verdict=TOO_FEW_SEEDS if (high - low).max() / 2 > widest else NOT_FOUND,
        details={**row.details, "reach": reach},
    )
    return row, place


QUESTIONS = {
    "route": Question(
        "Do a few heads carry a term's effect?",
        wording.route_clause,
        in_brief=wording.route_in_brief,
    ),
    "route_stability": Question(
        "Do the same layers and heads carry it in every seed?", wording.stability_clause
    ),
    "route_change": Question("Does a method change that route?", wording.change_clause),
}
