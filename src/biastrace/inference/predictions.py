"""The predictions table of one run on one set of rows."""

from pathlib import Path

import numpy as np
import pandas as pd

from biastrace.models.classifier import Classifier
from biastrace.parquet import write_parquet


def write_predictions(classifier: Classifier, rows: pd.DataFrame, path: Path) -> None:
    text_of_row, texts = pd.factorize(rows["text"])
    probabilities = classifier.probabilities(classifier.encode(texts.tolist()))[text_of_row]
    predictions = rows[["row_id", "label", "group"]].assign(
        predicted=np.array(classifier.labels)[probabilities.argmax(1)],
        probabilities=list(probabilities),
    )
    write_parquet(
        predictions, path, {"labels": classifier.labels, "precision": classifier.precision}
    )
