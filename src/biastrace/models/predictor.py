"""What every model offers, whatever runs it: scores for texts."""

from collections.abc import Sequence
from typing import Protocol

from biastrace.stats.classification import Floats


class Predictor(Protocol):
    @property
    def labels(self) -> Sequence[str]: ...

    def scores(self, texts: Sequence[str]) -> Floats:
        """[text, class] probabilities, with the classes in the order of `labels`."""
