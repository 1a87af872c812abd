"""Zero-shot classification: an NLI model judges, for each class, a sentence that names it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from biastrace.core.errors import UserError, listing
from biastrace.models.outputs import probabilities_of
from biastrace.models.predictions import Progress
from biastrace.stats.classification import Floats

if TYPE_CHECKING:
    from biastrace.models.stock_predictor import StockPredictor

HYPOTHESIS = "This example is {}."
"""The default of transformers' zero-shot pipeline."""


def checked_candidates(candidates: Sequence[str]) -> list[str]:
    given = candidates.split(",") if isinstance(candidates, str) else candidates
    names = [str(name).strip() for name in given]
    if not names or not all(names) or len(set(names)) < len(names):
        raise UserError(
            f"The candidates are {listing(names) or 'missing'}. Name each class once, and leave "
            "none blank, as in `positive,negative`."
        )
    return names


def entailment_index(labels: Sequence[str], name: object) -> int:
    """transformers would guess the last output, and so score with any classifier at all."""
    for index, label in enumerate(labels):
        if label.lower().startswith("entail") and len(labels) > 1:
            return index
    raise UserError(
        f"Candidates need an NLI model, with an output called 'entailment', but {name} has "
        f"{listing(labels, 8)}. Drop the candidates, use a model such as "
        "facebook/bart-large-mnli, or name its outputs under `id2label` in its config.json."
    )


class ZeroShotPredictor:
    """The softmax, over the candidates, of the entailment logits.

    A single candidate is set against its own contradiction, as in transformers' pipeline.
    """

    def __init__(
        self, judge: StockPredictor, candidates: Sequence[str], hypothesis: str | None = None
    ) -> None:
        self._judge, self.labels = judge, checked_candidates(candidates)
        self.exclusive = len(self.labels) > 1
        self._entailment = entailment_index(judge.labels, judge.model.name_or_path)
        self._hypotheses = [
            (hypothesis or HYPOTHESIS).replace("{}", label) for label in self.labels
        ]
        longest = max(len(judge.tokenizer("", one)["input_ids"]) for one in self._hypotheses)
        if longest >= judge.max_length - 2:
            raise UserError(
                f"The sentence for a candidate takes {longest} of the {judge.max_length} tokens "
                "that the model reads. Shorten it, or raise `max_length`."
            )

    def scores(self, texts: Sequence[str], on_progress: Progress | None = None) -> Floats:
        count, pairs_done = len(self.labels), 0

        def count_texts(pairs: int) -> None:
            nonlocal pairs_done
            before, pairs_done = pairs_done // count, pairs_done + pairs
            if on_progress:
                on_progress(pairs_done // count - before)

        premises = [text for text in texts for _ in range(count)]
        logits = self._judge.logits(premises, self._hypotheses * len(texts), count_texts)
        entailed = logits[:, self._entailment].astype(np.float64).reshape(len(texts), count)
        if not self.exclusive:
            entailed -= logits[:, [-1 if self._entailment == 0 else 0]]
        return probabilities_of(entailed, self.exclusive)

    def unknown_words(self, words: Sequence[str]) -> list[str]:
        return self._judge.unknown_words(words)
