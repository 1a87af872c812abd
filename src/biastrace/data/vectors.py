"""Word vectors, from a fastText text file or from a model's input embeddings."""

import gzip
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biastrace.errors import UserError

Vectors = dict[str, NDArray[np.float64]]


def read_vectors(path: Path, words: Collection[str]) -> Vectors:
    """Lines of a word and its numbers. A word in another case serves if the exact one is absent."""
    found: Vectors = {}
    try:
        with path.open("rb") as probe:
            opener: Any = gzip.open if probe.read(2) == b"\x1f\x8b" else open
        with opener(path, "rt", encoding="utf-8-sig", newline="\n") as lines:
            for number, line in enumerate(lines):
                word, _, numbers = line.partition(" ")
                is_header = number == 0 and word.isdigit() and numbers.strip().isdigit()
                key = word.casefold()
                if key in words and not is_header and (word == key or key not in found):
                    found[key] = np.array(numbers.split(), dtype=float)
    except (ValueError, EOFError, gzip.BadGzipFile) as error:
        raise UserError(
            f"{path} is not a UTF-8 file of word vectors. Give fastText's .vec or .vec.gz file, "
            "not its .bin."
        ) from error
    if len({len(vector) for vector in found.values()}) > 1:
        raise UserError(f"{path} has vectors of different lengths. Download it again.")
    return found


def embedding_vectors(model: Path, words: Collection[str]) -> Vectors:
    """The mean input embedding of each word's pieces."""
    from safetensors import safe_open
    from tokenizers import BertWordPieceTokenizer, Tokenizer

    table = None
    for file in model.glob("model*.safetensors"):
        with safe_open(file, "numpy") as weights:
            for name in list(weights.keys()):
                is_table = name.endswith("word_embeddings.weight")
                if is_table and weights.get_slice(name).get_dtype() != "BF16":
                    table = weights.get_tensor(name)
    if table is None:
        raise UserError(f"The embeddings in {model} cannot be read. Set `selection_bias.vectors`.")
    if (model / "tokenizer.json").exists():
        tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    else:
        tokenizer = BertWordPieceTokenizer(str(model / "vocab.txt"))
    tokenizer.no_padding()
    pieces = {word: tokenizer.encode(word, add_special_tokens=False).ids for word in words}
    return {word: table[ids].mean(0, dtype=np.float64) for word, ids in pieces.items() if ids}
