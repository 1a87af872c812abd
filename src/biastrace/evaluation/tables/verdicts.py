"""The `verdicts` and `flags` tables: every question that a study's results can answer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from biastrace.analyses.ablation.verdict import AblationEvidence, amplitude_verdicts
from biastrace.analyses.head_map.verdict import head_verdicts, stability_verdicts
from biastrace.analyses.layers.verdict import layer_verdicts
from biastrace.analyses.removed_heads import Head, HeadPredictions, gap_drops
from biastrace.core.runs import Run
from biastrace.evaluation.arms import ARM_COLUMNS, Arm
from biastrace.evaluation.composition import class_composition
from biastrace.evaluation.verdicts import effects
from biastrace.evaluation.verdicts.base import Verdict
from biastrace.evaluation.verdicts.evidence import Evidence
from biastrace.evaluation.verdicts.flags import Flag, find_flags, flagged, opening
from biastrace.evaluation.verdicts.group_gap import group_gaps
from biastrace.stats.classification import Floats


@dataclass(frozen=True, kw_only=True)
class Results:
    rows: pd.DataFrame
    evidence: Mapping[Arm, Sequence[Evidence]]
    ablations: Mapping[Arm, AblationEvidence]
    head_maps: Mapping[Run, Path]
    tables: Mapping[str, pd.DataFrame]
    """Those of `significance`, `layers` and `head_map` that the study has."""
    against: Mapping[str, Sequence[str]]
    """Each method's rivals."""


def judge(results: Results) -> tuple[list[Verdict], list[Flag]]:
    flags = list(find_flags(results.evidence, results.against))
    return [flagged(verdict, flags) for verdict in _verdicts(results)], flags


def flag_table(flags: Sequence[Flag]) -> pd.DataFrame:
    records = [(*flag.arm, flag.set, flag.flag, f"{opening(flag)}.") for flag in flags]
    return pd.DataFrame(records, columns=[*ARM_COLUMNS, "set", "flag", "sentence"], dtype="str")


def _verdicts(results: Results) -> Iterator[Verdict]:
    evidence, tables = results.evidence, results.tables
    yield from group_gaps(evidence)
    yield from effects.variant_effects(evidence)
    keys, of_paper = [*ARM_COLUMNS, "set", "metric", "against"], {}
    if "significance" in tables:
        of_paper = tables["significance"].set_index(keys)["p_value"].to_dict()
    for row in effects.method_effects(evidence, results.against):
        key = tuple(getattr(row, name) for name in keys)
        yield replace(row, paper_p_value=of_paper.get(key, np.nan))
    yield from effects.model_effects(_with_amplitudes(evidence, results.ablations))
    if "layers" in tables:
        yield from layer_verdicts(tables["layers"])
    if "head_map" in tables and results.rows["group"].notna().any():
        predictions = HeadPredictions(results.head_maps, results.rows, "test")

        def drops(run: Run, heads: list[Head]) -> dict[Head, Floats]:
            return gap_drops(predictions.rows, *predictions.read(run, heads))

        yield from head_verdicts(tables["head_map"], drops, len(predictions.rows.true))
        # A model that was not trained here has no other seed to agree with.
        stability = stability_verdicts(tables["head_map"])
        yield from (row for row in stability if not evidence[row.arms[0]][0].fixed)
    yield from amplitude_verdicts(results.ablations, class_composition(results.rows))


def _with_amplitudes(
    evidence: Mapping[Arm, Sequence[Evidence]], ablations: Mapping[Arm, AblationEvidence]
) -> dict[Arm, list[Evidence]]:
    def extended(arm: Arm, own: Evidence) -> Evidence:
        if arm not in ablations or own.on.name != "test":
            return own
        return replace(
            own, measures=own.measures | ablations[arm].measures(), heads=ablations[arm].heads
        )

    return {arm: [extended(arm, own) for own in sets] for arm, sets in evidence.items()}
