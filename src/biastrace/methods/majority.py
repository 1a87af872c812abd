"""Always the commonest class: the level that accuracy and F1 must beat, and perfectly "fair"."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from biastrace.methods.base import Context
from biastrace.methods.shallow import Shallow, Weights
from biastrace.settings.training import Training


class Majority(Shallow):
    train_keys: ClassVar[frozenset[str]] = frozenset({"max_rows"})

    def fit(
        self, training: pd.DataFrame, validation: pd.DataFrame, settings: Training, context: Context
    ) -> Weights:
        counts = np.bincount(training["class"], minlength=len(context.labels))
        return {"priors": counts / counts.sum()}

    def probabilities(
        self, weights: Weights, texts: Sequence[str], settings: Training, context: Context
    ) -> NDArray[np.float64]:
        return np.tile(weights["priors"], (len(texts), 1))
