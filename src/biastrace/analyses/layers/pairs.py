"""The `layers` table of one model and method, as matrices over its runs."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from biastrace.stats.classification import Floats

DISTANCES = ("js", "svcca", "cka")


@dataclass(frozen=True)
class LayerDistances:
    variants: NDArray[np.str_]
    """Of each run."""
    matrices: dict[tuple[str, int], Floats]
    """By distance and layer, in that order, where it is defined for all pairs."""

    @classmethod
    def of(cls, table: pd.DataFrame) -> Self:
        sides = [list(zip(table[f"variant_{s}"], table[f"seed_{s}"], strict=True)) for s in "ab"]
        runs = {run: index for index, run in enumerate(sorted({*sides[0], *sides[1]}))}
        first, second = (np.array([runs[run] for run in side]) for side in sides)
        matrices = {}
        for metric in DISTANCES:
            for layer in sorted(set(table["layer"])):
                at_layer = table["layer"].eq(layer).to_numpy()
                matrix = np.zeros((len(runs), len(runs)))
                matrix[first[at_layer], second[at_layer]] = table[metric].to_numpy(float)[at_layer]
                if not np.isnan(matrix).any():
                    matrices[metric, int(layer)] = matrix + matrix.T
        return cls(np.array([variant for variant, _ in runs]), matrices)
