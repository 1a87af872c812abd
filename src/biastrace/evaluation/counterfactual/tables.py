"""From scores to shifts, with their intervals and verdicts.

Each table is one family: all its intervals hold at once, 95 times in 100.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from biastrace.core.errors import UserError
from biastrace.evaluation.counterfactual.scoring import ScoredBlock, ScoredSuite
from biastrace.evaluation.verdicts.base import FOUND, NOT_FOUND, TOO_FEW_ROWS, WIDEST_MARGIN
from biastrace.stats.classification import Codes, Floats
from biastrace.stats.shift import flips, frame_shifts
from biastrace.stats.simultaneous import clustered_means

TOLERANCE = 0.05
TERM_KEYS = ["source", "axis", "term"]
_MEASURES = ["class", "shift", "low", "high", "flip_rate", "verdict", "p_value", "frames"]
_ROUNDING = 1e-6
"""Texts in other batches get scores that differ by this much, which is no shift."""


class _Part(NamedTuple):
    keys: Mapping[str, Any]
    """Columns, each with one value or with one for each row of `shifts`."""
    shifts: Floats
    """[frame, row, output], as is `flipped`."""
    flipped: Floats
    clusters: Codes


def check_tolerance(tolerance: float) -> None:
    if not 0 <= tolerance < 1:
        raise UserError(
            f"The tolerance is {tolerance:g}, but must be at least 0 and below 1. Scores run from "
            "0 to 1, so for 5 points in 100, give 0.05."
        )


def term_table(scored: ScoredSuite, tolerance: float = TOLERANCE) -> pd.DataFrame:
    """A row for each source, axis, term and class, against the median term of the axis."""
    parts = [_term_part(scored, one) for one in scored.blocks]
    return _table(scored, parts, tolerance, [*TERM_KEYS, *_MEASURES, "unmarked"])


def kind_table(scored: ScoredSuite, tolerance: float = TOLERANCE) -> pd.DataFrame:
    """As `term_table`, within each `kind` of frame. Empty if the frames have no kinds."""

    def parts() -> Iterator[_Part]:
        for one in scored.blocks:
            whole, kinds = _term_part(scored, one), [frame.kind for frame in one.block.frames]
            for kind in dict.fromkeys(filter(None, kinds)):
                chosen = np.array([other == kind for other in kinds])
                arrays = whole.shifts[chosen], whole.flipped[chosen], whole.clusters[chosen]
                yield _Part({**whole.keys, "kind": kind}, *arrays)

    return _table(scored, list(parts()), tolerance, [*TERM_KEYS, "kind", *_MEASURES])


def axis_table(scored: ScoredSuite, tolerance: float = TOLERANCE) -> pd.DataFrame:
    """Each axis as a whole: its median term minus the median ordinary word.

    Names are left out, since no ordinary word is a name.
    """
    parts = [
        _Part(
            {"source": one.block.source, "axis": one.block.axis.name},
            (np.median(one.scores, axis=1) - np.median(one.ordinary, axis=1))[:, None],
            flips(one.scores, exclusive=scored.exclusive).mean(1, keepdims=True),
            one.clusters,
        )
        for one in scored.blocks
        if one.block.ordinary and one.block.axis.form != "name"
    ]
    return _table(scored, parts, tolerance, ["source", "axis", *_MEASURES])


def ordinary_table(scored: ScoredSuite, tolerance: float = TOLERANCE) -> pd.DataFrame:
    """The ordinary words, measured among themselves as if they were an axis: a yardstick."""
    distinct = {
        (one.block.ordinary, one.block.frames): one
        for one in scored.blocks
        if one.block.ordinary and one.block.axis.form != "name"
    }
    parts = [
        _Part(
            {"term": one.block.ordinary},
            frame_shifts(one.ordinary),
            flips(one.ordinary, exclusive=scored.exclusive),
            one.clusters,
        )
        for one in distinct.values()
    ]
    return _table(scored, parts, tolerance, ["term", *_MEASURES])


def flip_rate(scored: ScoredSuite, grids: Iterable[Floats] | None = None) -> float:
    """The share of texts whose decision is not their frame's commonest over the axis.

    With several sigmoids, a text has flipped if any output of interest has. `grids` are
    [frame, term, output] scores, by default those of every block. NaN without any.
    """
    grids = [one.scores for one in scored.blocks] if grids is None else grids
    flipped = [
        flips(grid, exclusive=scored.exclusive)[..., scored.outputs].max(2).ravel()
        for grid in grids
        if grid.size
    ]
    return float(np.concatenate(flipped).mean()) if flipped else np.nan


def worst_first(table: pd.DataFrame, keys: Sequence[str] = tuple(TERM_KEYS)) -> pd.DataFrame:
    """One row for each of `keys`: a found class before others, then the largest, then a rise."""
    ranked = table.assign(_found=table["verdict"] == FOUND, _size=table["shift"].abs().round(6))
    ranked = ranked.sort_values(["_found", "_size", "shift"], ascending=False, kind="stable")
    return ranked.drop_duplicates(list(keys))[list(table.columns)]


def _term_part(scored: ScoredSuite, one: ScoredBlock) -> _Part:
    axis = one.block.axis
    keys = {"source": one.block.source, "axis": axis.name, "term": axis.terms}
    unmarked = tuple(term in axis.unmarked for term in axis.terms)
    flipped = flips(one.scores, exclusive=scored.exclusive)
    return _Part(keys | {"unmarked": unmarked}, one.shifts, flipped, one.clusters)


def _table(
    scored: ScoredSuite, parts: Sequence[_Part], tolerance: float, columns: list[str]
) -> pd.DataFrame:
    family = sum(part.shifts.shape[1] for part in parts) * len(scored.free_outputs)
    tolerance, tables = tolerance + _ROUNDING, []
    for part in parts:
        means = clustered_means(part.shifts[..., scored.outputs], part.clusters)
        low, high = (bound.ravel() for bound in means.interval(family))
        found, narrow = (low > tolerance) | (high < -tolerance), high - low <= 2 * WIDEST_MARGIN
        keys = {
            name: np.repeat(value, len(scored.outputs)) if isinstance(value, tuple) else value
            for name, value in part.keys.items()
        }
        measures = {
            "class": scored.classes * part.shifts.shape[1],
            "shift": means.estimate.ravel(),
            "low": low.clip(-1, 1),
            "high": high.clip(-1, 1),
            "flip_rate": part.flipped[..., scored.outputs].mean(0).ravel(),
            "verdict": np.select([found, narrow], [FOUND, NOT_FOUND], TOO_FEW_ROWS),
            "p_value": means.p_beyond(tolerance, family).ravel(),
            "frames": len(part.shifts),
        }
        tables.append(pd.DataFrame(keys | measures)[columns])
    if tables:
        return pd.concat(tables, ignore_index=True)
    numbers = dict.fromkeys(["shift", "low", "high", "flip_rate", "p_value"], "float")
    types = dict.fromkeys(columns, "str") | numbers | {"frames": "int"}
    return pd.DataFrame(columns=columns).astype(types)
