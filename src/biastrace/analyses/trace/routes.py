"""The study's tables again as routes: one for each arm, contrast and class, with all its seeds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from biastrace.evaluation.arms import ARM_COLUMNS, Arm
from biastrace.evaluation.tracing.tables import CONTRAST_KEYS
from biastrace.presentation.tables import Tables, groups_of
from biastrace.stats.classification import Floats

_MOST_CLASSES = 2


class Route(NamedTuple):
    arm: Arm
    contrast: tuple[str, ...]
    """The term, the other and the class."""
    runs: pd.DataFrame
    """By seed."""
    shares: dict[int, Floats]
    """[layer, head], by each seed that has an effect to share out."""
    circuits: dict[int, np.ndarray]
    """[layer, head]: true in the circuit."""


def routes_of(tables: Tables) -> Iterator[Route]:
    """For the classes whose scores a contrast moves most, which are the same for all arms."""
    runs, keys = tables["trace_contrasts"], [*ARM_COLUMNS, *CONTRAST_KEYS]
    moves = runs.assign(move=(runs["score_term"] - runs["score_other"]).abs().fillna(0))
    means = moves.groupby(CONTRAST_KEYS)["move"].mean().sort_values(ascending=False, kind="stable")
    shown = means.groupby(["term", "other"]).head(_MOST_CLASSES).index
    heads = dict(groups_of(tables["trace"], *keys, "seed"))
    for key, rows in groups_of(runs, *keys):
        if key[3:] in shown:
            of_seeds = {seed: heads[*key, seed] for seed in rows["seed"] if (*key, seed) in heads}
            shares, circuits = (
                {seed: _grid(one, column) for seed, one in of_seeds.items()}
                for column in ("share", "in_circuit")
            )
            yield Route(Arm(*key[:3]), key[3:], rows.set_index("seed"), shares, circuits)


def _grid(heads: pd.DataFrame, column: str) -> np.ndarray:
    return heads.pivot(index="layer", columns="head", values=column).to_numpy()
