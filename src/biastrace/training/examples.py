"""Rows in the form that the training loop takes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from biastrace.models.packing import Tokens


@dataclass(frozen=True, kw_only=True)
class Examples:
    tokens: Sequence[Tokens]
    classes: NDArray[np.int64]
    weights: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.tokens)


def inverse_priors(classes: NDArray[np.int64], count: int) -> NDArray[np.float64]:
    """1 / prior for each of `count` classes, as in Attanasio et al., appendix B."""
    return len(classes) / np.maximum(np.bincount(classes, minlength=count), 1)
