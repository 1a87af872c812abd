"""Sentence embeddings from a frozen encoder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional
from transformers import AutoModel

from biastrace.models.attention import Pass
from biastrace.models.encoder import Encoder
from biastrace.models.loading import load_weights
from biastrace.settings.training import Precision


class SentenceModel(Encoder):
    @classmethod
    def load(
        cls, folder: Path, *, device: torch.device, max_length: int, precision: Precision
    ) -> Self:
        model, tokenizer = load_weights(AutoModel, folder, may_be_new=lambda name: "pooler" in name)
        return cls(model.to(device), tokenizer, max_length=max_length, precision=precision)

    @torch.inference_mode()
    def embed(
        self, texts: Sequence[str], *, pooling: Literal["mean", "first"]
    ) -> NDArray[np.float32]:
        """Vectors of length 1."""
        vectors = torch.empty(len(texts), self.shape.width)
        for indices, batch in self.batches(self.encode(texts)):
            states = self._run(Pass(batch=batch)).last_hidden_state[0].float()
            pooled = batch.mean_by_text(states) if pooling == "mean" else states[batch.starts]
            vectors[indices] = functional.normalize(pooled).cpu()
        return vectors.numpy()
