"""The predictions of one run."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from biastrace.core.parquet import write_parquet
from biastrace.models.predictor import Predictor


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
