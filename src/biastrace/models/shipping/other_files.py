"""What a model's folder holds besides the model: its card, its licence and the user's files."""

import shutil
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import metadata_load

from biastrace.core.errors import listing
from biastrace.models.pretrained import CARD, LICENCE_PATTERNS, SOURCE_FILE
from biastrace.settings.sources import CODE_PATTERN, custom_classes, model_files

_REPLACED = (CARD, SOURCE_FILE, "*.index.json", ".*", "__pycache__")
# An unknown kind of file may hold the old weights, which a server might prefer to the new ones.
_CARRIED = ("*.json", "*.txt", "*.md", "*.yaml", "*.yml", "*.toml", "*.py", "*.png", "*.jpg")
_OF_THE_OLD_WEIGHTS = ("*_results.*", "eval_results*", "trainer_state.json")
_FIELDS_OF_THE_OLD_WEIGHTS = ("model-index", "model_index", "co2_eq_emissions", "base_model*")
_FIELDS_OF_ANY_HEAD = ("licen[cs]e*", "language*", "extra_gated*")


def carry_other_files(original: Path, folder: Path, *, new_head: bool) -> Iterator[str]:
    """Yields warnings. A model with a new head has another task, and takes little along."""
    wanted = [*LICENCE_PATTERNS, *([] if new_head else _CARRIED)]
    wanted += [CODE_PATTERN] * bool(custom_classes(original))
    weights = {file for file in model_files(original) if file.suffix in (".safetensors", ".bin")}
    left_out = []
    for file in sorted(set(original.iterdir()) - weights):
        name = file.name
        if (folder / name).exists() or _matches(name, _REPLACED):
            continue
        if file.is_file() and _matches(name, wanted) and not _matches(name, _OF_THE_OLD_WEIGHTS):
            shutil.copyfile(file, folder / name)
        else:
            left_out.append(name + "/" * file.is_dir())
    if (original / CARD).is_file():
        names = (folder / f"README.original{number or ''}.md" for number in count())
        shutil.copyfile(original / CARD, next(name for name in names if not name.exists()))
    if left_out and not new_head:
        yield (
            f"Left out of the original's folder: {listing(left_out, 12)}. Such files may hold or "
            "describe the old weights. Make them anew, or copy those that do not."
        )


def card_fields(original: Path, *, new_head: bool) -> dict[str, Any] | None:
    """Those of the original's card that still hold. None if it has some that cannot be read."""
    try:
        fields = metadata_load(original / CARD) if (original / CARD).is_file() else None
    except (ValueError, yaml.YAMLError):
        return None
    return {
        key: value
        for key, value in (fields or {}).items()
        if _matches(str(key), _FIELDS_OF_ANY_HEAD)
        or not (new_head or _matches(str(key), _FIELDS_OF_THE_OLD_WEIGHTS))
    }


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)
