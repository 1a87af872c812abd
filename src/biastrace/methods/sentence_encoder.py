"""A small network on frozen sentence embeddings (Nozza et al. 2019).

A sentence-transformers model stands in for their Universal Sentence Encoder.
"""

from collections.abc import Sequence
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from biastrace.methods.augment import Augmentation
from biastrace.methods.base import Context
from biastrace.methods.shallow import Shallow, Weights, class_probabilities
from biastrace.settings.base import Count
from biastrace.settings.sources import ModelSource
from biastrace.settings.training import Training


class SentenceEncoder(Shallow):
    train_keys: ClassVar[frozenset[str]] = Shallow.train_keys | {"max_length", "precision"}

    encoder: ModelSource = ModelSource(id="sentence-transformers/all-MiniLM-L6-v2")
    """A [model](#models), which stays frozen."""
    pooling: Literal["mean", "first"] = "mean"
    """How token states become one for the text."""
    hidden_units: Count = 128
    """Of the classifier on top."""
    epochs: Count = 50
    """The epoch with the lowest validation loss is kept."""
    augment: Augmentation | None = None
    """First add texts, as the kind `augment` does."""

    @property
    def needs_positive(self) -> bool:
        return self.augment is not None

    def helper_models(self) -> dict[str, ModelSource]:
        return {"encoder": self.encoder}

    def check(self, training: pd.DataFrame, context: Context) -> None:
        if self.augment:
            self.augment.usable_texts(context)

    def prepare(self, training: pd.DataFrame, context: Context) -> pd.DataFrame:
        return self.augment.extend(training, context) if self.augment else training

    def fit(
        self, training: pd.DataFrame, validation: pd.DataFrame, settings: Training, context: Context
    ) -> Weights:
        from sklearn.metrics import log_loss
        from sklearn.neural_network import MLPClassifier

        vectors = self._embed([*training["text"], *validation["text"]], settings, context)
        seen, held_out = np.split(vectors, [len(training)])
        classes = np.arange(len(context.labels))
        network = MLPClassifier(
            (self.hidden_units,),
            batch_size=min(64, len(training)),
            random_state=np.random.RandomState(context.seed % 2**32),
        )
        best, lowest = {}, np.inf
        for _ in range(self.epochs):
            network.partial_fit(
                seen, training["class"], sample_weight=training["weight"], classes=classes
            )
            loss = log_loss(
                validation["class"],
                network.predict_proba(held_out),
                sample_weight=validation["weight"],
                labels=classes,
            )
            if loss < lowest:
                arrays = [*network.coefs_, *network.intercepts_]
                names = ("hidden", "output", "hidden_bias", "output_bias")
                best = {name: array.copy() for name, array in zip(names, arrays, strict=True)}
                lowest = loss
        return {**best, "pooling": np.array(self.pooling)}

    def probabilities(
        self, weights: Weights, texts: Sequence[str], settings: Training, context: Context
    ) -> NDArray[np.float64]:
        fitted = self.model_copy(update={"pooling": str(weights["pooling"])})
        vectors = fitted._embed(texts, settings, context)
        hidden = np.maximum(vectors @ weights["hidden"] + weights["hidden_bias"], 0)
        return class_probabilities(hidden @ weights["output"] + weights["output_bias"])

    def _embed(self, texts: Sequence[str], settings: Training, context: Context) -> NDArray[Any]:
        from biastrace.models.device import claim_device, describe
        from biastrace.models.encoder import SentenceModel

        with claim_device(threads=context.threads, gpu_requested=context.gpu_requested) as device:
            model = SentenceModel.load(
                context.models["encoder"],
                device=device,
                max_length=settings.max_length,
                precision=settings.precision,
            )
            context.notes.update(device=describe(device), precision=model.precision)
            return model.embed(texts, pooling=self.pooling)
