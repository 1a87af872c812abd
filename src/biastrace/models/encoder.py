"""A stock transformers encoder with any head, run on packed batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import nn
from transformers import AutoTokenizer

from biastrace.errors import UserError, listing
from biastrace.models.attention import SEAM, Pass
from biastrace.models.device import resolve_precision
from biastrace.models.families import family_of, shape_of
from biastrace.models.packing import PackedBatch, Tokens, by_length, pack
from biastrace.models.reserved_tokens import CONFIG_KEY, ReservedTokens
from biastrace.study.training import Precision

_TEXTS_PER_TOKENIZER_CALL = 4096


def load_weights(
    auto_class: Any, folder: Path, *, may_be_new: Callable[[str], bool], **options: Any
) -> tuple[Any, Any]:
    """A model and its tokenizer. transformers would fill missing weights at random."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, loading = auto_class.from_pretrained(
        folder,
        dtype=torch.float32,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
        **options,
    )
    new = [*loading["missing_keys"], *(key[0] for key in loading["mismatched_keys"])]
    if untrained := sorted(name for name in new if not may_be_new(name)):
        raise UserError(
            f"The weights in {folder} do not fit its config.json: {listing(untrained, 3)} "
            "would be random. Use a complete model."
        )
    return model, AutoTokenizer.from_pretrained(folder)


class Encoder:
    def __init__(
        self, model: Any, tokenizer: Any, *, max_length: int, precision: Precision
    ) -> None:
        config = model.config.to_dict()
        self.family = family_of(config, model.name_or_path)
        model.set_attn_implementation(SEAM)
        self.model = model
        self.tokenizer = tokenizer
        self.max_length = max_length
        self.shape = shape_of(config, model.name_or_path)
        self.device: torch.device = model.device
        self.precision = resolve_precision(precision, self.device, self.shape.width)
        self._first_position = self.family.first_position(config)
        self._blocks = model.base_model.get_submodule(self.family.blocks)
        self._reserved = ReservedTokens(**config[CONFIG_KEY]) if CONFIG_KEY in config else None

    def reserve(self, reserved: ReservedTokens) -> None:
        """Holds from now on, and whenever biastrace loads a copy saved later."""
        self._reserved = reserved
        setattr(self.model.config, CONFIG_KEY, asdict(reserved))

    def layer(self, number: int) -> nn.Module:
        """The embeddings for 0, and else that block."""
        module: nn.Module = [self.model.base_model.embeddings, *self._blocks][number]
        return module

    def encode(self, texts: Sequence[str]) -> list[Tokens]:
        encoded: list[Tokens] = []
        for start in range(0, len(texts), _TEXTS_PER_TOKENIZER_CALL):
            chunk = list(texts[start : start + _TEXTS_PER_TOKENIZER_CALL])
            ids = self.tokenizer(chunk, truncation=True, max_length=self.max_length)["input_ids"]
            encoded.extend(np.array(tokens, dtype=np.int32) for tokens in ids)
        return encoded

    def encode_with_places(self, text: str) -> tuple[Tokens, NDArray[np.int64]]:
        """Also each token's last character, −1 for a special token. Its first may be a space."""
        encoded = self.tokenizer(
            text, truncation=True, max_length=self.max_length, return_offsets_mapping=True
        )
        ends = np.array([end for _, end in encoded["offset_mapping"]])
        return np.array(encoded["input_ids"], dtype=np.int32), ends - 1

    def pack(
        self, texts: Sequence[Tokens], positions: Sequence[NDArray[np.int64]] | None = None
    ) -> PackedBatch:
        return pack(
            texts, positions=positions, first_position=self._first_position, device=self.device
        )

    def pack_occluded(self, texts: Sequence[Tokens], hidden: Sequence[range]) -> PackedBatch:
        """What a stock model sees when each text's `hidden` tokens are masked padding.

        Such tokens affect no other, so they are left out. BERT counts their positions, and
        RoBERTa skips them.
        """
        kept = [
            np.delete(np.arange(len(tokens)), list(places))
            for tokens, places in zip(texts, hidden, strict=True)
        ]
        shown = [tokens[places] for tokens, places in zip(texts, kept, strict=True)]
        return self.pack(shown, None if self.family.positions_follow_padding else kept)

    def batches(self, texts: Sequence[Tokens]) -> Iterator[tuple[list[int], PackedBatch]]:
        """Batches for evaluation, each with the indices of its texts."""
        for indices in by_length(texts):
            yield indices, self.pack([texts[index] for index in indices])

    def _run(self, this_pass: Pass) -> Any:
        this_pass.reserved = self._reserved
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16"):
            output = self.model(
                input_ids=this_pass.batch.input_ids,
                position_ids=this_pass.batch.position_ids,
                biastrace_pass=this_pass,
            )
        if this_pass.layers_done != self.shape.layers:
            raise UserError(
                f"The attention of {self.model.name_or_path} bypasses biastrace under "
                f"transformers {transformers.__version__}. Install the version in the lock file."
            )
        return output
