"""One run of a method that fine-tunes nothing."""

import time
from functools import partial
from pathlib import Path

import numpy as np

from biastrace.core.errors import UserError, listing
from biastrace.methods.base import Candidate
from biastrace.methods.running.inputs import RunInputs
from biastrace.methods.running.search import Fitted, validation_score
from biastrace.methods.shallow import Shallow, Weights

_WEIGHTS_FILE = "weights.npz"


def fit_run(inputs: RunInputs) -> None:
    inputs.fit_and_record(partial(_fit, inputs), "classifier")


def read_weights(folder: Path) -> Weights:
    with np.load(folder / _WEIGHTS_FILE, allow_pickle=False) as arrays:
        return dict(arrays)


def _fit(inputs: RunInputs, candidate: Candidate) -> Fitted:
    method, settings, context = candidate.method, candidate.settings, inputs.context()
    assert isinstance(method, Shallow)
    training, validation = inputs.weighted_rows(candidate, context)
    if absent := set(inputs.labels) - set(training["label"]):
        raise UserError(f"No training row is left for {listing(absent, 3)}. Raise `max_rows`.")
    started = time.perf_counter()
    weights = method.fit(training, validation, settings, context)
    seconds = time.perf_counter() - started
    probabilities = method.probabilities(weights, validation["text"].tolist(), settings, context)

    def save(folder: Path) -> None:
        folder.mkdir()
        arrays = {**weights, "labels": np.array(inputs.labels)}
        np.savez(folder / _WEIGHTS_FILE, allow_pickle=False, **arrays)

    record = {
        "epoch": 1,
        "train_loss": None,
        "validation_loss": validation_score(probabilities, validation, "loss"),
        "entropy": None,
        "seconds": seconds,
        "tokens": None,
    }
    return Fitted(
        save=save,
        validation_probabilities=lambda: probabilities,
        history=[record],
        facts={"device": "cpu", "precision": "fp64", **context.notes},
    )
