"""Words that a model cannot tell apart, because its tokenizer has no pieces for them."""

from collections.abc import Sequence
from typing import Any


def unknown_to(tokenizer: Any, words: Sequence[str]) -> list[str]:
    unknown = getattr(tokenizer, "unk_token_id", None)
    if unknown is None or not words:
        return []
    encoded = tokenizer(list(words), add_special_tokens=False)["input_ids"]
    return [word for word, ids in zip(words, encoded, strict=True) if unknown in ids]
