"""TF-IDF and logistic regression."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from biastrace.methods.base import Context
from biastrace.methods.shallow import Shallow, Weights, class_probabilities
from biastrace.settings.base import Count, Positive
from biastrace.settings.training import Training


class Tfidf(Shallow):
    c: Positive = 1.0
    """The inverse of the regularisation's strength."""
    ngrams: Count = 1
    """The longest run of words that is a feature."""

    def fit(
        self, training: pd.DataFrame, validation: pd.DataFrame, settings: Training, context: Context
    ) -> Weights:
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.linear_model import LogisticRegression

        vectorizer = TfidfVectorizer(ngram_range=(1, self.ngrams))
        regression = LogisticRegression(C=self.c, max_iter=1000).fit(
            vectorizer.fit_transform(training["text"]),
            training["class"],
            sample_weight=training["weight"] / training["weight"].mean(),
        )
        # One string, since an array of words would pad each to the longest.
        words = "\n".join(vectorizer.get_feature_names_out())
        return {
            "words": np.frombuffer(words.encode(), np.uint8),
            "ngrams": np.array(self.ngrams),
            "idf": vectorizer.idf_,
            "coefficients": regression.coef_,
            "intercepts": regression.intercept_,
        }

    def probabilities(
        self, weights: Weights, texts: Sequence[str], settings: Training, context: Context
    ) -> NDArray[np.float64]:
        from sklearn.feature_extraction.text import TfidfVectorizer

        words = weights["words"].tobytes().decode().split("\n")
        vectorizer = TfidfVectorizer(ngram_range=(1, int(weights["ngrams"])), vocabulary=words)
        vectorizer.idf_ = weights["idf"]
        features = vectorizer.transform(texts)
        return class_probabilities(features @ weights["coefficients"].T + weights["intercepts"])
