"""The predictions of one run."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from biastrace.core.parquet import write_parquet
from biastrace.stats.classification import Floats


def write_predictions(
    rows: pd.DataFrame,
    outputs: Sequence[Path],
    *,
    labels: Sequence[str],
    probabilities_of: Callable[[list[str]], Floats],
) -> None:
    """A file is about the split that it is named after, or about all rows of a test set."""
    for path in outputs:
        chosen = rows[rows["split"] == path.stem] if "split" in rows else rows
        text_of_row, texts = pd.factorize(chosen["text"])
        probabilities = probabilities_of(texts.tolist())[text_of_row]
        predictions = chosen[["row_id", "label", "group"]].assign(
            predicted=np.array(labels)[probabilities.argmax(1)],
            probabilities=list(probabilities),
        )
        write_parquet(predictions, path, {"labels": list(labels)})
