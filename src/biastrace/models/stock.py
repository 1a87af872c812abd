"""A checkpoint as its users will run it: with plain transformers, and nothing of biastrace."""

from pathlib import Path

import numpy as np

from biastrace.core.errors import UserError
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

    def probabilities(self, texts: list[str]) -> Floats:
        import torch

        parts = []
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            chunk = texts[start : start + _TEXTS_AT_ONCE]
            inputs = self._tokenizer(chunk, padding=True, truncation=True, return_tensors="pt")
            with torch.inference_mode():
                parts.append(self._model(**inputs).logits.double().softmax(-1).numpy())
        return np.concatenate(parts)
