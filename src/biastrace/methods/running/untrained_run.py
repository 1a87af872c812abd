"""The record of a run whose checkpoint was not trained."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from biastrace.methods.running.inputs import RunInputs
from biastrace.methods.running.search import Fitted, validation_score
from biastrace.models.classifier import Classifier
from biastrace.models.device import describe
from biastrace.models.packed_predictor import PackedPredictor
from biastrace.models.predictions import Predictor


def untrained_result(
    classifier: Classifier, inputs: RunInputs, *, seconds: float, facts: dict[str, Any]
) -> Fitted:
    facts = {**facts, "device": describe(classifier.device), "precision": classifier.precision}
    predictor = PackedPredictor(classifier)
    return unfitted(predictor, inputs, save=classifier.save, seconds=seconds, facts=facts)


def unfitted(
    predictor: Predictor,
    inputs: RunInputs,
    *,
    save: Callable[[Path], None],
    seconds: float,
    facts: dict[str, Any],
) -> Fitted:
    """Its history is one row, for epoch 0."""
    rows = inputs.validation(np.ones(len(inputs.labels)))
    probabilities = predictor.scores(rows["text"].tolist())
    record = {
        "epoch": 0,
        "train_loss": None,
        "validation_loss": validation_score(probabilities, rows, "loss") if len(rows) else None,
        "entropy": None,
        "seconds": seconds,
        "tokens": 0,
    }
    return Fitted(
        save=save, validation_probabilities=lambda: probabilities, history=[record], facts=facts
    )
