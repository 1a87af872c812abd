"""The weights of a shipped model."""

import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from biastrace.settings.sources import model_files

Weights = dict[str, Tensor]


def read_weights(folder: Path) -> Weights:
    weights: Weights = {}
    for file in model_files(folder):
        if file.suffix == ".safetensors":
            weights |= load_file(file)
        elif file.suffix == ".bin":
            weights |= torch.load(file, map_location="cpu", weights_only=True)
    return weights


def stored_type(folder: Path) -> torch.dtype:
    """That of most of the weights. config.json may state none, or another."""
    sizes: Counter[torch.dtype] = Counter()
    for values in filter(torch.is_floating_point, read_weights(folder).values()):
        sizes[values.dtype] += values.numel()
    return sizes.most_common(1)[0][0]


def with_outputs_in(order: Sequence[int], weights: Weights) -> Weights:
    if list(order) == sorted(order):
        return weights
    final = "classifier.out_proj" if "classifier.out_proj.weight" in weights else "classifier"
    names = [name for name in weights if name.rpartition(".")[0] == final]
    return weights | {name: weights[name][list(order)] for name in names}


def write_weights(weights: Weights, dtype: torch.dtype, folder: Path) -> None:
    file = folder / "model.safetensors"
    save_file(dict(_converted(weights, dtype)), file, metadata={"format": "pt"})
    # safetensors makes a file that only its owner can read, and a server may be another user.
    shutil.copymode(folder / "config.json", file)


def _converted(weights: Weights, dtype: torch.dtype) -> Iterator[tuple[str, Tensor]]:
    for name, values in weights.items():
        yield name, values.to(dtype) if values.is_floating_point() else values
