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
