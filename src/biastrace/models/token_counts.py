"""A model's size and its texts' lengths in tokens, without its weights, torch or transformers."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from biastrace.core.errors import UserError
from biastrace.core.files import read_json
from biastrace.models.adapters import ADAPTER_CONFIG, refuse_adapter
from biastrace.models.families import Shape
from biastrace.models.hub_errors import why_not_fetched
from biastrace.models.pretrained import read_shape
from biastrace.models.remote_code import require_trust
from biastrace.settings.sources import ModelSource

TEXTS_SAMPLED = 5000
# Far beyond what any model reads, and a bound on the time that one text takes.
_CHARACTERS_COUNTED = 100_000


class Unavailable(UserError):
    """A model's file cannot be had here, which need not stop the caller."""


def config_folder(source: ModelSource) -> Path:
    config = _model_file(source, "config.json")
    if config is None:
        if adapter := _model_file(source, ADAPTER_CONFIG):
            refuse_adapter(adapter.parent, source.id)
        raise Unavailable(f"{source.id} has no config.json")
    require_trust(source, config.parent)
    return config.parent


def model_shape(source: ModelSource, *, any_architecture: bool = False) -> Shape:
    return read_shape(config_folder(source), source.id, any_architecture=any_architecture)


def sample_texts(texts: "pd.Series[str]") -> list[str]:
    sample = texts.sample(min(len(texts), TEXTS_SAMPLED), random_state=0)
    return [text[:_CHARACTERS_COUNTED] for text in sample]


def token_counts(source: ModelSource, texts: list[str]) -> NDArray[np.int64]:
    """With the special tokens, as `max_length` counts them."""
    try:
        tokenizer, added = _tokenizer(source)
    except Unavailable:
        raise
    except Exception as error:  # `tokenizers` raises plain exceptions
        raise Unavailable(f"the tokenizer of {source.id} cannot be read: {error}") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return np.array([len(tokenizer.encode(text)) + added for text in texts], dtype=np.int64)


def _tokenizer(source: ModelSource) -> tuple[Any, int]:
    """Also the number of special tokens that it leaves out."""
    from tokenizers import Tokenizer
    from tokenizers.implementations.bert_wordpiece import BertWordPieceTokenizer
    from tokenizers.implementations.byte_level_bpe import ByteLevelBPETokenizer

    if whole := _model_file(source, "tokenizer.json"):
        return Tokenizer.from_file(str(whole)), 0
    if words := _model_file(source, "vocab.txt"):
        if _model_file(source, "bpe.codes"):
            raise Unavailable(f"the tokens of {source.id} can be counted only by transformers")
        file = _model_file(source, "tokenizer_config.json")
        settings = read_json(file) if file else {}
        return BertWordPieceTokenizer(
            str(words),
            lowercase=settings.get("do_lower_case", True),
            strip_accents=settings.get("strip_accents"),
        ), 0
    pieces, merges = _model_file(source, "vocab.json"), _model_file(source, "merges.txt")
    if pieces and merges:
        return ByteLevelBPETokenizer(str(pieces), str(merges)), 2
    raise Unavailable(f"{source.id} has no tokenizer.json, vocab.txt or vocab.json")


def _model_file(source: ModelSource, name: str) -> Path | None:
    """None if the model has no such file. The cache comes first, to be quick without a network."""
    if source.is_folder:
        return file if (file := Path(source.id, name)).is_file() else None

    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    with suppress(ValueError):
        if cached := try_to_load_from_cache(source.id, name, revision=source.revision):
            return Path(cached) if isinstance(cached, str) else None
    try:
        return Path(hf_hub_download(source.id, name, revision=source.revision))
    except RemoteEntryNotFoundError:
        return None
    except Exception as error:  # the hub client raises its HTTP library's errors as well
        # A run fetches the files that the model has, and leaves no record of the others.
        if isinstance(
            try_to_load_from_cache(source.id, "config.json", revision=source.revision), str
        ):
            return None
        raise Unavailable(why_not_fetched(source, error)) from error
