"""Do two variants differ at a layer more than their seeds do, and does a layer stand out?"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np
import pandas as pd

from biastrace.analyses.base import Judgement, VerdictInput
from biastrace.analyses.layers.pairs import DISTANCES, LayerDistances
from biastrace.evaluation.arms import Arm, variant_pairs
from biastrace.evaluation.verdicts.base import FOUND, NOT_FOUND, TOO_FEW_SEEDS, Verdict
from biastrace.evaluation.verdicts.wording import amount
from biastrace.presentation.questions import Line, Question, each_line
from biastrace.presentation.tables import groups_of
from biastrace.stats.classification import Floats
from biastrace.stats.correction import holm, max_t, standardised
from biastrace.stats.pairs import Mask, jackknife, labellings, separation, smallest_p
from biastrace.stats.spread import LEVEL

_NAMES = {"js": "attention (JS)", "svcca": "hidden states (SVCCA)", "cka": "hidden states (CKA)"}


def judge(given: VerdictInput) -> Judgement:
    return Judgement(layer_verdicts(given.tables["layers"]))


def layer_verdicts(layers: pd.DataFrame) -> Iterator[Verdict]:
    for (model, method), table in groups_of(layers, "model", "method"):
        distances = LayerDistances(table)
        arms = [Arm(model, variant, method) for variant in np.unique(distances.variants)]
        pairs = variant_pairs(arms)
        for arm, other in pairs:
            row = Verdict.about("layer", arm, other, metric="js", against=other.variant, chance=0.0)
            yield from _compare(row, distances, comparisons=len(pairs))


def _compare(row: Verdict, distances: LayerDistances, comparisons: int) -> Iterator[Verdict]:
    kept = np.isin(distances.variants, [str(row.variant), str(row.against)])
    side = distances.variants[kept] == row.variant
    keys, matrices = list(distances.matrices), np.array(list(distances.matrices.values()))
    matrices = matrices[:, kept][:, :, kept]
    sizes = int(side.sum()), int((~side).sum())
    enough = comparisons * smallest_p(*sizes) <= LEVEL
    if not enough:
        needed = next(n for n in count(2) if comparisons * smallest_p(n, n) <= LEVEL)
        details = {"seeds": min(sizes)}
        row = replace(row, verdict=TOO_FEW_SEEDS, seeds_needed=needed, details=details)

    every = labellings(side)
    p_values = np.full(len(keys), np.nan)
    if min(sizes) > 1:
        p_values = max_t(standardised(separation(matrices, every, ~every))) * comparisons
    measured = _measured(row, matrices, side)
    family = f"{len(keys)} layers and distances (max-T)"
    family += f", in {comparisons} pairs of variants (Bonferroni)" * (comparisons > 1)
    for (metric, layer), test, p_value in zip(keys, measured, np.minimum(p_values, 1), strict=True):
        test = replace(test, metric=metric, layer=layer, p_value=float(p_value))
        yield test.decided(p_value, family) if enough else test
    if enough:
        differs = dict(zip(keys, p_values, strict=True))
        yield from _standing_out(row, dict(zip(keys, matrices, strict=True)), side, differs)


def _measured(row: Verdict, matrices: Floats, side: Mask) -> Iterator[Verdict]:
    spreads = jackknife(separation, matrices, side, ~side)
    return map(row.measured, separation(matrices, side, ~side), spreads)


def _rise_p_values(matrices: Floats, side: Mask) -> Floats:
    """Two-sided, though only a rise counts: these tests come on top of those of a difference."""
    spreads = jackknife(separation, matrices, side, ~side)
    pairs = zip(separation(matrices, side, ~side), spreads, strict=True)
    return np.array([spread.p_value(rise) if rise > 1e-9 else 1.0 for rise, spread in pairs])


def _standing_out(
    row: Verdict,
    matrices: dict[tuple[str, int], Floats],
    side: Mask,
    differs: dict[tuple[str, int], float],
) -> Iterator[Verdict]:
    """A difference carries on into later layers, so a layer is judged by what it adds.

    It stands out if the variants differ there, and its increase exceeds both 0 and the mean
    increase of the other layers.
    """
    keys, increases, leads = [], [], []
    for metric in DISTANCES:
        layers = [key for key in matrices if key[0] == metric]
        if len(layers) > 1:
            steps = np.diff([matrices[key] for key in layers], axis=0, prepend=0)
            keys += layers
            increases += list(steps)
            leads += list(steps - (steps.sum(0) - steps) / (len(layers) - 1))
    if not keys:
        return
    raw = np.maximum(*(_rise_p_values(np.array(steps), side) for steps in (increases, leads)))
    # Only layers that differ are candidates, so only they count in the correction.
    candidates = np.array([differs[key] <= LEVEL for key in keys])
    corrected = np.where(candidates, holm(list(np.where(candidates, raw, np.nan))), raw)
    measured = _measured(row, np.array(increases), side)
    family = f"the {candidates.sum()} layers and distances where the variants differ (Holm)"
    for (metric, layer), test, p_value in zip(keys, measured, corrected, strict=True):
        test = replace(test, metric=f"{metric}_increase", layer=layer)
        yield test.decided(min(1.0, max(p_value, differs[metric, layer])), family)


def _clause(row: Verdict) -> str:
    runs, what = (
        f"{row.variant} and {row.against} runs",
        _NAMES[row.metric.removesuffix("_increase")],
    )
    if row.metric not in DISTANCES:
        claim = "stands out from the others" if row.significant else "is not seen to stand out"
        facts = f"in the {what}, it adds {amount(row)} to the difference between {runs}"
        return f"layer {row.layer} {claim}: {facts}"
    subject = f"at layer {row.layer}, the {what} of {runs}"
    if row.verdict == TOO_FEW_SEEDS:
        seeds = row.details["seeds"]
        return (
            f"{subject} cannot be compared with {seeds} seed{'s' * (seeds > 1)} a variant, which "
            f"can never give a p-value of 5%: {row.seeds_needed} dumped seeds would do"
        )
    facts = f"the distance between them exceeds that between seeds by {amount(row)}"
    if row.significant:
        return f"{subject} are further apart than seeds are: {facts}"
    return f"{subject} cannot be told from seeds' differences: {facts}"


def _lines(rows: pd.DataFrame) -> Iterator[Line]:
    for (*_, variant, against), tests in groups_of(rows, "model", "method", "variant", "against"):
        first, found = tests.iloc[0], tests[tests["verdict"] == FOUND]
        runs = f"The {variant} and {against} runs"
        if first["verdict"] == TOO_FEW_SEEDS or pd.notna(first["flag"]):
            yield from each_line((tests if found.empty else found)[:1])
        elif found.empty:
            text = f"{runs} differ no more than seeds do at any layer, as far as can be told."
            yield Line(NOT_FOUND, first["subject"], text)
        else:
            differs, ending = found["metric"].isin(DISTANCES), "no layer is seen to stand out"
            if not differs.all():
                ending = f"the difference grows most at {_layers(found[~differs])}"
            text = f"{runs} differ more than seeds do at {_layers(found[differs])}; {ending}."
            yield Line(FOUND, first["subject"], text)


def _layers(rows: pd.DataFrame) -> str:
    distinct = sorted(set(rows["layer"]))
    return f"layer{'s' * (len(distinct) > 1)} {', '.join(map(str, distinct))}"


def _in_brief(rows: Sequence[Verdict]) -> str | None:
    found = [row for row in rows if row.significant and row.metric not in DISTANCES]
    if not found:
        return None
    row = min(found, key=lambda one: one.p_value)
    return f"Layer {row.layer} stands out where {row.variant} and {row.against} runs differ."


_TITLE = "Does the difference between variants sit in a layer?"
QUESTIONS = {"layer": Question(_TITLE, _clause, _lines, in_brief=_in_brief)}
