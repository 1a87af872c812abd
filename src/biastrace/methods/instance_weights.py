"""Weights under which identity terms say nothing about the label (Zhang et al. 2020)."""

from typing import Annotated

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import Field

from biastrace.methods.base import Context
from biastrace.methods.term_list import TermListMethod
from biastrace.settings.base import Count, Share


class InstanceWeights(TermListMethod):
    """Weight = 1 / max(P(label | which terms occur), floor), with a mean of 1 in each class."""

    folds: Annotated[Count, Field(ge=2)] = 5
    """Of the random forest's cross-validation."""
    floor: Share = 0.05
    """The least probability, which bounds the weights."""

    def prepare(self, training: pd.DataFrame, context: Context) -> pd.DataFrame:
        mentions = self.matcher(context).mentions(training["text"].tolist())
        classes = pd.factorize(training["label"], sort=True)[0]
        chance = self._true_class_probability(mentions, classes, context)
        weights = pd.Series(1 / np.maximum(chance, self.floor), index=training.index)
        weights /= weights.groupby(classes).transform("mean")
        context.notes.update(smallest_weight=weights.min(), largest_weight=weights.max())
        return training.assign(weight=training["weight"] * weights)

    def _true_class_probability(
        self, mentions: NDArray[np.bool_], classes: NDArray[np.intp], context: Context
    ) -> NDArray[np.float64]:
        """From forests that never saw the row."""
        from sklearn.ensemble import RandomForestClassifier
        from sklearn.model_selection import KFold, cross_val_predict

        seed = context.seed % 2**32
        probabilities: NDArray[np.float64] = cross_val_predict(
            RandomForestClassifier(random_state=seed, n_jobs=context.threads),
            mentions,
            classes,
            cv=KFold(min(self.folds, len(classes)), shuffle=True, random_state=seed),
            method="predict_proba",
        )
        return probabilities[np.arange(len(classes)), classes]
