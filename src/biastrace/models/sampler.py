"""Drawing new words around a phrase from a masked language model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from transformers import AutoModelForMaskedLM

from biastrace.core.errors import UserError
from biastrace.models.attention import Pass
from biastrace.models.encoder import Encoder
from biastrace.models.loading import load_weights
from biastrace.models.packing import Tokens


class ContextSampler(Encoder):
    @classmethod
    def for_classifier(cls, folder: Path, classifier: Encoder) -> Self:
        model, tokenizer = load_weights(AutoModelForMaskedLM, folder, may_be_new=lambda _: False)
        if tokenizer.get_vocab() != classifier.tokenizer.get_vocab():
            raise UserError(
                f"The language model in {folder} has another vocabulary than the model that is "
                "fine-tuned. Name one with the same vocabulary as `language_model`."
            )
        return cls(
            model.to(classifier.device).eval(),
            tokenizer,
            max_length=classifier.max_length,
            precision=classifier.precision,
        )

    @torch.no_grad()
    def resample_around(
        self, texts: Sequence[Tokens], phrases: Sequence[range], *, window: int
    ) -> list[Tokens]:
        """Copies with up to `window` new tokens on each side of the phrase.

        The whole window is masked, then filled from the phrase outwards, so that each token is
        drawn given those nearer to it. Draws come from torch's global stream.
        """
        lengths = np.array([len(tokens) for tokens in texts])
        ends = lengths.cumsum()
        starts = ends - lengths
        before = starts + [phrase.start - 1 for phrase in phrases]
        after = starts + [phrase.stop for phrase in phrases]
        # The first and last token of a text are special, and stay.
        rings = [
            np.concatenate(
                [(before - step)[before - step > starts], (after + step)[after + step < ends - 1]]
            )
            for step in range(window)
        ]
        batch = self.pack(texts)
        tokens = batch.input_ids[0]
        tokens[np.concatenate(rings)] = self.tokenizer.mask_token_id
        for ring in (torch.from_numpy(ring).to(self.device) for ring in rings if len(ring)):
            # The head scores the whole vocabulary, so it gets only the places being filled.
            with self._blocks[-1].register_forward_hook(lambda _, __, out, at=ring: out[:, at]):
                logits = self._run(Pass(batch=batch)).logits[0].float()
            logits[:, self.tokenizer.all_special_ids] = -torch.inf
            cumulative = logits[:, : len(self.tokenizer)].softmax(-1).cumsum_(-1)
            # One number a draw; `multinomial` takes one for every word of the vocabulary.
            draws = (1 - torch.rand(len(ring), 1, device=self.device)) * cumulative[:, -1:]
            tokens[ring] = torch.searchsorted(cumulative, draws)[:, 0]
        return np.split(tokens.cpu().numpy().astype(np.int32), ends[:-1])
