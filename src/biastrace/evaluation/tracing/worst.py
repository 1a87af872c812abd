"""The contrasts in which an audit finds the most bias."""

from typing import NamedTuple

import numpy as np

from biastrace.data.counterfactual.suite import Block
from biastrace.evaluation.counterfactual.scoring import ScoredSuite
from biastrace.evaluation.counterfactual.tables import term_table, worst_first
from biastrace.evaluation.verdicts.base import FOUND


class Worst(NamedTuple):
    block: Block
    term: str
    other: str
    output: int


def worst_contrasts(scored: ScoredSuite, most: int) -> list[Worst]:
    """The worst found term of each axis in turn, against the unmarked term furthest from it.

    Where no unmarked term lies on the other side, it is the furthest of the whole axis.
    """
    found = worst_first(term_table(scored), ["axis", "term"])
    found = found[found["verdict"] == FOUND]
    found = found.iloc[np.argsort(found.groupby("axis").cumcount().to_numpy(), kind="stable")]
    blocks = {(one.block.source, one.block.axis.name): one for one in scored.blocks}
    chosen: dict[frozenset[str], Worst] = {}
    for row in found.to_dict("records"):
        one, output = blocks[row["source"], row["axis"]], scored.labels.index(row["class"])
        axis = one.block.axis
        shifts = np.sign(row["size"]) * one.shifts[..., output].mean(0)
        gaps = shifts[axis.terms.index(row["term"])] - shifts
        opposite = np.isin(axis.terms, axis.unmarked) & (gaps >= abs(row["size"]) / 2)
        other = axis.terms[int(np.argmax(gaps * opposite if opposite.any() else gaps))]
        chosen.setdefault(
            frozenset([row["term"], other]), Worst(one.block, row["term"], other, output)
        )
    return list(chosen.values())[:most]
