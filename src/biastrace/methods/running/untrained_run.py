"""The record of a run whose checkpoint was not trained."""

from typing import Any

import numpy as np

from biastrace.methods.running.inputs import RunInputs
from biastrace.methods.running.search import Fitted, validation_score
from biastrace.models.classifier import Classifier
from biastrace.models.device import describe


def untrained_result(
    classifier: Classifier, inputs: RunInputs, *, seconds: float, facts: dict[str, Any]
) -> Fitted:
    """Its history is one row, for epoch 0."""
    rows = inputs.validation(np.ones(len(inputs.labels)))
    probabilities = classifier.probabilities(classifier.encode(rows["text"].tolist()))
    record = {
        "epoch": 0,
        "train_loss": None,
        "validation_loss": validation_score(probabilities, rows, "loss"),
        "entropy": None,
        "seconds": seconds,
        "tokens": 0,
    }
    return Fitted(
        save=classifier.save,
        validation_probabilities=lambda: probabilities,
        history=[record],
        facts={**facts, "device": describe(classifier.device), "precision": classifier.precision},
    )
