"""What every model offers, whatever runs it: scores for texts, saved as a run's predictions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd

from biastrace.core.parquet import write_parquet
from biastrace.stats.classification import Floats


class Predictor(Protocol):
    @property
    def labels(self) -> Sequence[str]: ...

    def scores(self, texts: Sequence[str]) -> Floats:
        """[text, class] probabilities, with the classes in the order of `labels`."""


def write_predictions(predictor: Predictor, rows: pd.DataFrame, outputs: Sequence[Path]) -> None:
    """A file is about the split that it is named after, or about all rows of a test set."""
    for path in outputs:
        chosen = rows[rows["split"] == path.stem] if "split" in rows else rows
        text_of_row, texts = pd.factorize(chosen["text"])
        probabilities = predictor.scores(texts.tolist())[text_of_row]
        predictions = chosen[["row_id", "label", "group"]].assign(
            predicted=np.array(predictor.labels)[probabilities.argmax(1)],
            probabilities=list(probabilities),
        )
        write_parquet(predictions, path, {"labels": list(predictor.labels)})
