"""How the outputs of a user's classifier give a study's classes, with its weights untouched."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from biastrace.stats.classification import Codes, Floats

READOUT_KEY = "biastrace_readout"
"""In the config.json of a checkpoint that needs one. Plain transformers ignores it."""


@dataclass(frozen=True, kw_only=True)
class Readout:
    classes: Sequence[str]
    """In the study's order."""
    outputs: Sequence[int | None]
    """That of each class. None for the class that a sigmoid output is set against."""
    threshold: float = 0.5
    """Of that sigmoid."""
    candidates: Sequence[str] | None = None
    """For a zero-shot model, whose outputs these are."""
    hypothesis: str | None = None

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self | None:
        return cls(**config[READOUT_KEY]) if config.get(READOUT_KEY) else None

    def store_in(self, config: Any) -> None:
        """A softmax in the study's order needs none, and stays an ordinary checkpoint."""
        if self.candidates or list(self.outputs) != list(range(len(self.classes))):
            setattr(config, READOUT_KEY, asdict(self))
        else:
            forget_readout(config)

    @property
    def sigmoid_class(self) -> int | None:
        return 1 - list(self.outputs).index(None) if None in self.outputs else None

    @property
    def columns(self) -> list[int]:
        """Into the outputs and one more after them, which is what a sigmoid is set against."""
        return [-1 if output is None else output for output in self.outputs]

    def probabilities(self, scores: Floats) -> Floats:
        """From [text, output] to [text, class]."""
        if self.sigmoid_class is not None:
            scores = np.column_stack([scores, 1 - scores[:, self.columns[self.sigmoid_class]]])
        return scores[:, self.columns]


def forget_readout(config: Any) -> None:
    vars(config).pop(READOUT_KEY, None)


def chosen_classes(probabilities: Floats, readout: Readout | None) -> Codes:
    """From [..., class]: the likeliest class, or a sigmoid's own from its threshold up."""
    if readout is None or (index := readout.sigmoid_class) is None:
        chosen: Codes = probabilities.argmax(-1)
        return chosen
    return np.where(probabilities[..., index] >= readout.threshold, index, 1 - index)
