"""The `layers` table of one model and method, as matrices over its runs."""

import numpy as np
import pandas as pd

from biastrace.stats.classification import Floats

DISTANCES = ("js", "svcca", "cka")


class LayerDistances:
    def __init__(self, table: pd.DataFrame) -> None:
        sides = [list(zip(table[f"variant_{s}"], table[f"seed_{s}"], strict=True)) for s in "ab"]
        runs = {run: index for index, run in enumerate(sorted({*sides[0], *sides[1]}))}
        first, second = (np.array([runs[run] for run in side]) for side in sides)
        self.variants = np.array([variant for variant, _ in runs])
        """Of each run."""
        self.matrices: dict[tuple[str, int], Floats] = {}
        """By distance and layer, in that order, where it is defined for all pairs."""
        for metric in DISTANCES:
            for layer in sorted(set(table["layer"])):
                at_layer = table["layer"].eq(layer).to_numpy()
                matrix = np.zeros((len(runs), len(runs)))
                matrix[first[at_layer], second[at_layer]] = table[metric].to_numpy(float)[at_layer]
                if not np.isnan(matrix).any():
                    self.matrices[metric, int(layer)] = matrix + matrix.T
