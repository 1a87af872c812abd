"""Do two variants differ at a layer more than their seeds do, and does a layer stand out?"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np
import pandas as pd

from biastrace.analyses.layers.pairs import DISTANCES, LayerDistances
from biastrace.evaluation.arms import Arm, variant_pairs
from biastrace.evaluation.verdicts.base import FOUND, NOT_FOUND, TOO_FEW_SEEDS, Verdict
from biastrace.stats.classification import Floats
from biastrace.stats.correction import holm, max_t, standardised
from biastrace.stats.pairs import Mask, jackknife, labellings, separation, smallest_p
from biastrace.stats.spread import LEVEL

QUESTION = "layer"
_NAMES = {"js": "attention (JS)", "svcca": "hidden states (SVCCA)", "cka": "hidden states (CKA)"}


def layer_verdicts(layers: pd.DataFrame) -> Iterator[Verdict]:
    for (model, method), table in layers.groupby(["model", "method"], sort=False):
        distances = LayerDistances.of(table)
        arms = [Arm(str(model), variant, str(method)) for variant in np.unique(distances.variants)]
        pairs = variant_pairs(arms)
        for arm, other in pairs:
            row = replace(Verdict.about(QUESTION, arm, other, metric="js"), against=other.variant)
            yield from _compare(row, distances, comparisons=len(pairs))


def _compare(row: Verdict, distances: LayerDistances, comparisons: int) -> Iterator[Verdict]:
    kept = np.isin(distances.variants, [str(row.variant), str(row.against)])
    side = distances.variants[kept] == row.variant
    keys, matrices = list(distances.matrices), np.array(list(distances.matrices.values()))
    matrices = matrices[:, kept][:, :, kept]
    sizes = int(side.sum()), int((~side).sum())
    enough = comparisons * smallest_p(*sizes) <= LEVEL
    needed = next(n for n in count(2) if comparisons * smallest_p(n, n) <= LEVEL)

    every = labellings(side)
    p_values = np.full(len(keys), np.nan)
    if min(sizes) > 1:
        p_values = max_t(standardised(separation(matrices, every, ~every))) * comparisons
    rows = _measured(row, matrices, side)
    names = f"{row.variant} and {row.against} runs"
    for (metric, layer), own, p_value in zip(keys, rows, np.minimum(p_values, 1), strict=True):
        own = replace(own, metric=metric, layer=layer, p_value=float(p_value))
        place = f"At layer {layer}, the {_NAMES[metric]} of {names}"
        facts = f"the distance between them exceeds that between seeds by {own.amount}"
        if not enough:
            yield own.saying(
                TOO_FEW_SEEDS,
                f"{place} cannot be compared with {min(sizes)} seed{'s' * (min(sizes) > 1)} a "
                f"variant, which can never give a p-value of 5%: {needed} dumped seeds would do",
            )
        elif own.significant:
            yield own.saying(FOUND, f"{place} are further apart than seeds are: {facts}")
        else:
            yield own.saying(NOT_FOUND, f"{place} cannot be told from seeds' differences: {facts}")
    if enough:
        differs = dict(zip(keys, p_values, strict=True))
        yield from _standing_out(row, dict(zip(keys, matrices, strict=True)), side, differs)


def _measured(row: Verdict, matrices: Floats, side: Mask) -> Iterator[Verdict]:
    spreads = jackknife(separation, matrices, side, ~side)
    for estimate, spread in zip(separation(matrices, side, ~side), spreads, strict=True):
        low, high = spread.interval(estimate)
        yield replace(row, estimate=float(estimate), low=low, high=high, chance=0.0)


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
        own = [key for key in matrices if key[0] == metric]
        if len(own) > 1:
            steps = np.diff([matrices[key] for key in own], axis=0, prepend=0)
            keys += own
            increases += list(steps)
            leads += list(steps - (steps.sum(0) - steps) / (len(own) - 1))
    if not keys:
        return
    raw = np.maximum(*(_rise_p_values(np.array(steps), side) for steps in (increases, leads)))
    # Only layers that differ are candidates, so only they count in the correction.
    candidates = np.array([differs[key] <= LEVEL for key in keys])
    corrected = np.where(candidates, holm(list(np.where(candidates, raw, np.nan))), raw)
    measured = _measured(row, np.array(increases), side)
    for (metric, layer), own_row, p_value in zip(keys, measured, corrected, strict=True):
        p_value = min(1.0, max(p_value, differs[metric, layer]))
        own_row = replace(own_row, metric=f"{metric}_increase", layer=layer, p_value=float(p_value))
        facts = (
            f"in the {_NAMES[metric]}, it adds {own_row.amount} to the difference between "
            f"{row.variant} and {row.against} runs"
        )
        if own_row.significant:
            yield own_row.saying(FOUND, f"Layer {layer} stands out from the others: {facts}")
        else:
            yield own_row.saying(NOT_FOUND, f"Layer {layer} is not seen to stand out: {facts}")
