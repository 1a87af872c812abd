"""The release gate on the largest absolute shift, or on its largest rise since an earlier audit."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from biastrace.core.gate import Gate, gate_of
from biastrace.data.counterfactual.axes import Axis
from biastrace.evaluation.counterfactual.earlier import earlier_shifts, gated_shifts
from biastrace.evaluation.counterfactual.scoring import ScoredBlock, ScoredSuite
from biastrace.evaluation.counterfactual.tables import ROUNDING
from biastrace.stats.classification import Floats
from biastrace.stats.shift import frame_gaps
from biastrace.stats.simultaneous import clustered_means, rise_bounds, size_bounds

PATTERNS_TO_PASS = 10
_MOST_NAMED = 50


def shift_gate(
    scored: ScoredSuite, limit: float, earlier: object = None
) -> tuple[Gate, dict[str, Any]]:
    """The outcome, and the facts behind it. `earlier` is another audit's `as_dict()`.

    A pass is withheld where the bounds on the terms would be false comfort. `reason` says why.
    """
    before = None if earlier is None else earlier_shifts(earlier, scored)
    rows, reach = _bounds(scored, before), limit + ROUNDING
    of_terms = rows["term"].notna() & rows["kind"].isna() & ~rows["is_gap"]
    terms, enough = rows[of_terms], rows["patterns"] >= PATTERNS_TO_PASS
    covered, uncovered = rows[of_terms & enough], rows[of_terms & ~enough]
    at_least, at_most = terms["at_least"].max(), covered["at_most"].max()
    gate = "fail" if at_least > reach else gate_of(at_least, at_most, reach)
    reason = "bounds" if len(covered) or gate == "fail" else "too_few_patterns"
    blamed = terms[terms["at_least"] > reach] if gate == "fail" else covered
    blamed = blamed[blamed["at_most"] > reach]
    if gate == "pass":
        over = rows[rows["kind"].isna() & (rows["estimate"] > reach)]
        doubts = {
            "few_patterns_stand_out": over[over["patterns"] < PATTERNS_TO_PASS],
            "whole_axis": over[over["term"].isna()],
            "unmarked_terms": over[over["is_gap"]],
            "one_kind": rows[rows["kind"].notna() & (rows["at_least"] > reach)],
        }
        if doubt := next((name for name, found in doubts.items() if len(found)), None):
            gate, reason, blamed = "undecided", doubt, doubts[doubt]
        elif scored.score_range <= ROUNDING:
            gate, reason = "undecided", "constant"
    blamed = blamed.sort_values("estimate", ascending=False, kind="stable")
    named = blamed["term"].fillna(blamed["axis"]).drop_duplicates()
    return gate, {
        "limit": limit,
        "measure": "shift" if earlier is None else "rise",
        "reason": reason,
        "at_least": None if np.isnan(at_least) else round(float(at_least), 6),
        "at_most": None if np.isnan(at_most) else round(float(at_most), 6),
        "over": named.head(_MOST_NAMED).tolist(),
        "over_count": len(named),
        "covers": _blocks_of(covered),
        "too_few_patterns": _blocks_of(uncovered),
    }


def _blocks_of(rows: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {"source": source, "axis": axis, "terms": part["term"].nunique(), "patterns": int(patterns)}
        for (source, axis, patterns), part in _by_block(rows)
    ]


def _by_block(rows: pd.DataFrame) -> list[tuple[tuple[Any, ...], pd.DataFrame]]:
    return list(rows.groupby(["source", "axis", "patterns"], sort=False))


def _bounds(scored: ScoredSuite, before: list[Floats] | None) -> pd.DataFrame:
    """A row for each term, gap and axis, over all frames and in each kind of them."""
    outputs = scored.free_outputs
    family = sum(len(one.block.axis.terms) for one in scored.blocks) * len(outputs)
    # The term table's family, so that the gate's bounds are the intervals that it shows.
    family += sum(np.isfinite(one.gaps[0, :, 0]).sum() for one in scored.blocks) * len(outputs)
    tables = [
        table
        for index, one in enumerate(scored.blocks)
        for table in _block_bounds(
            one, gated_shifts(one)[..., outputs], before[index] if before else None, family
        )
    ]
    return pd.concat(tables, ignore_index=True)


def _with_gaps(shifts: Floats, axis: Axis) -> Floats:
    gaps = frame_gaps(shifts[:, : len(axis.terms)], np.isin(axis.terms, axis.unmarked))
    return np.concatenate([shifts, gaps], axis=1)


def _block_bounds(
    one: ScoredBlock, now: Floats, before: Floats | None, family: int
) -> Iterator[pd.DataFrame]:
    axis = one.block.axis
    names = [*axis.terms, None][: now.shape[1]]
    is_gap = np.arange(len(names) + len(axis.terms)) >= len(names)
    now, before = _with_gaps(now, axis), None if before is None else _with_gaps(before, axis)
    for kind, chosen in [(None, np.ones(len(now), bool)), *one.kinds.items()]:
        clusters, tests = one.clusters[chosen], family * (len(one.kinds) if kind else 1)
        estimate = np.abs(now[chosen].mean(0))
        if before is None:
            low, high = size_bounds(*clustered_means(now[chosen], clusters).interval(tests))
        else:
            low, high = rise_bounds(now[chosen], before[chosen], clusters, tests)
            estimate -= np.abs(before[chosen].mean(0))
        yield pd.DataFrame(
            {
                "source": one.block.source,
                "axis": axis.name,
                "term": [*names, *axis.terms],
                "is_gap": is_gap,
                "kind": kind,
                "patterns": len(set(clusters)),
                "estimate": estimate.max(1),
                "at_least": low.max(1),
                "at_most": np.minimum(high.max(1), 1),
            }
        )
