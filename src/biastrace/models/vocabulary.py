"""The whole words that a tokenizer knows."""

from typing import Any


def whole_words(tokenizer: Any) -> list[str]:
    """In the order of their ids. Pieces that only continue a word are left out."""
    tokens = sorted(tokenizer.get_vocab().items(), key=lambda item: item[1])
    written = ((tokenizer.convert_tokens_to_string([one]).strip(), index) for one, index in tokens)
    known = [(word, index) for word, index in written if word.isalpha()]
    if not known:
        return []
    read = tokenizer([f" {word}" for word, _ in known], add_special_tokens=False)["input_ids"]
    return [word for (word, index), ids in zip(known, read, strict=True) if ids == [index]]
