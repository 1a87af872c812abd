"""Rows in the form that the training loop takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from biastrace.core.seeds import random_stream
from biastrace.models.packing import Tokens


@dataclass(frozen=True, kw_only=True)
class Examples:
    tokens: Sequence[Tokens]
    classes: NDArray[np.int64]
    weights: NDArray[np.float64]
    alternatives: Sequence[Tokens] | None = None

    def __len__(self) -> int:
        return len(self.tokens)

    def in_epoch(self, seed: int, epoch: int) -> Self:
        """With a half of the rows, drawn from seed and epoch, in their alternative wording."""
        if self.alternatives is None:
            return self
        tokens = list(self.tokens)
        for row in random_stream(seed, "wording", epoch).permutation(len(self))[: len(self) // 2]:
            tokens[row] = self.alternatives[row]
        return replace(self, tokens=tokens, alternatives=None)
