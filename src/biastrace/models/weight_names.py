"""Which weights a model has, without loading them."""

from collections.abc import Iterable
from pathlib import Path

from biastrace.core.errors import UserError


def weight_names(files: Iterable[Path]) -> list[str]:
    names: list[str] = []
    for file in files:
        try:
            if file.suffix == ".safetensors":
                from safetensors import safe_open

                with safe_open(file, "numpy") as weights:
                    names += weights.keys()
            elif file.suffix == ".bin":
                import torch

                names += torch.load(file, map_location="meta", weights_only=True)
        except Exception as error:  # both libraries raise many kinds for a damaged file
            raise UserError(
                f"{file} cannot be read as weights. If the folder was cloned, run `git lfs pull`."
            ) from error
    return names
