"""A checkpoint as its users will run it: with plain transformers, and nothing of biastrace."""

from pathlib import Path

import numpy as np

from biastrace.core.errors import UserError
from biastrace.models.families import why_not_packed
from biastrace.models.outputs import is_exclusive, output_names, probabilities_of
from biastrace.models.readout import Readout
from biastrace.settings.sources import custom_classes
from biastrace.stats.classification import Floats

_TEXTS_AT_ONCE = 8


class StockModel:
    def __init__(self, checkpoint: Path, trust_remote_code: bool) -> None:
        if custom_classes(checkpoint) and not trust_remote_code:
            raise UserError(
                f"{checkpoint} comes with code of its own, which checking it would run. "
                "If you trust that code, add --trust-remote-code."
            )
        import transformers

        transformers.logging.disable_progress_bar()
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(
            checkpoint, trust_remote_code=trust_remote_code
        )
        self._model = transformers.AutoModelForSequenceClassification.from_pretrained(
            checkpoint,
            trust_remote_code=trust_remote_code,
            attn_implementation="eager",
            use_kernels=False,
        )
        self.max_length: int = self._tokenizer.model_max_length
        config = self._model.config.to_dict()
        self.outputs, self.readout = output_names(config, checkpoint), Readout.of(config)
        self._exclusive = is_exclusive(config)
        # Other architectures may have no padding token, or may not be blind to it.
        self._at_once = 1 if why_not_packed(config) else _TEXTS_AT_ONCE

    def probabilities(self, texts: list[str]) -> Floats:
        """Of the study's classes, in the study's order."""
        import torch

        parts = []
        for start in range(0, len(texts), self._at_once):
            chunk = texts[start : start + self._at_once]
            inputs = self._tokenizer(
                chunk, padding=len(chunk) > 1, truncation=True, return_tensors="pt"
            )
            with torch.inference_mode():
                parts.append(self._model(**inputs).logits.double().numpy())
        scores = probabilities_of(np.concatenate(parts), self._exclusive)
        return self.readout.probabilities(scores) if self.readout else scores
