"""What every model offers, whatever runs it: scores for texts, saved as a run's predictions."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd

from biastrace.core.parquet import write_parquet
from biastrace.models.readout import Readout, chosen_classes
from biastrace.stats.classification import Floats

Progress = Callable[[int], object]
"""Called with the number of texts just done."""


class Predictor(Protocol):
    @property
    def labels(self) -> Sequence[str]:
        """The names of the outputs."""

    @property
    def exclusive(self) -> bool:
        """True for a softmax, whose decision is its largest score. Otherwise each output is a
        sigmoid of its own, whose decision is its side of 0.5."""

    def scores(self, texts: Sequence[str], on_progress: Progress | None = None) -> Floats:
        """[text, output] probabilities, with the outputs in the order of `labels`."""

    def unknown_words(self, words: Sequence[str]) -> list[str]:
        """Those with a part that the tokenizer can only read as its unknown token."""


def write_predictions(
    predictor: Predictor,
    rows: pd.DataFrame,
    outputs: Sequence[Path],
    readout: Readout | None = None,
) -> None:
    """A file is about the split that it is named after, or about all rows of a test set."""
    for path in outputs:
        chosen = rows[rows["split"] == path.stem] if "split" in rows else rows
        text_of_row, texts = pd.factorize(chosen["text"])
        probabilities = predictor.scores(texts.tolist())[text_of_row]
        predictions = chosen[["row_id", "label", "group"]].assign(
            predicted=np.array(predictor.labels)[chosen_classes(probabilities, readout)],
            probabilities=list(probabilities),
        )
        write_parquet(predictions, path, {"labels": list(predictor.labels)})
