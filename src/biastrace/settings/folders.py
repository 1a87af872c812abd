"""Which files of a folder hold which split, going by their names."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from biastrace.core.errors import listing

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
DATA_SUFFIXES = {".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx", ".gz"}
_DOCUMENTATION_STEMS = {"readme", "license", "licence", "dataset_info", "dataset_infos"}
_SHARD_NUMBER = re.compile(r"[-_]?\d+-of-\d+")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")


def is_data_file(name: str) -> bool:
    path = PurePosixPath(name.lower())
    return path.suffix in DATA_SUFFIXES and path.stem not in _DOCUMENTATION_STEMS


def data_files(folder: Path) -> list[str]:
    """Those in the folder itself, in `data`, and in folders that are named after a split."""
    inner = [one for one in folder.iterdir() if one.name.lower() in ("data", *SPLIT_NAMES)]
    return sorted(
        str(file.relative_to(folder))
        for place in (folder, *inner)
        for file in place.glob("[!.~]*")
        if file.is_file() and (is_data_file(file.name) or file.suffix.lower() == ".zip")
    )


def needs_datasets_library(folder: Path) -> bool:
    """True of `save_to_disk`, and of a hub repository, which keeps class names in its card."""
    if any((folder / name).is_file() for name in ("dataset_dict.json", "state.json")):
        return True
    card = folder / "README.md"
    return (
        card.is_file() and card.read_bytes().startswith(b"---") and any(folder.rglob("*.parquet"))
    )


def split_parts(names: Iterable[str]) -> tuple[dict[str, list[str]], list[str]]:
    """Of files, zip members or sheets: the largest set whose names differ only in their split.

    Also the doubtful ones, named after a split but unlike those, such as test_extra beside test.
    """
    families: defaultdict[tuple[str, ...], dict[str, list[str]]] = defaultdict(dict)
    for name in names:
        path = PurePosixPath(_SHARD_NUMBER.sub("", name))
        if path.parent.name.lower() in SPLIT_NAMES:
            path = path.parent
        words = [word.lower() for word in _WORD.findall(str(path))]
        splits = [
            SPLIT_NAMES[word] for word in _WORD.findall(path.name.lower()) if word in SPLIT_NAMES
        ]
        splits = splits or [SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES]
        if len(set(splits)) == 1:
            family = tuple(word for word in words if word not in SPLIT_NAMES)
            families[family].setdefault(splits[0], []).append(name)
    if not families:
        return {}, []
    best = families.pop(max(families, key=lambda family: (len(families[family]), -len(family))))
    others = [name for family in families.values() for part in family.values() for name in part]
    order = dict.fromkeys(SPLIT_NAMES.values())
    return {split: best[split] for split in order if split in best}, others


def expand_folder(data: Any) -> Any:
    """A `data` section whose `path` is a folder, with what the folder holds in its place."""
    path = data.get("path") if isinstance(data, dict) else None
    if not (isinstance(path, str) and path and Path(path).expanduser().is_dir()):
        return data
    if any(data.get(key) is not None for key in ("splits", "hub", "synthetic")):
        return data
    folder = Path(path).expanduser()
    rest = {key: value for key, value in data.items() if key != "path"}
    splits_anew = "split" in data
    if needs_datasets_library(folder):
        return {**rest, "hub": {"id": path, "pool": splits_anew}}
    names = data_files(folder)
    if len(names) == 1:
        return {**rest, "path": str(folder / names[0])}
    by_split, doubtful = split_parts(names)
    if not names:
        raise ValueError(f"the folder {path} holds no data file. Give the path of a file.")
    if doubtful or "train" not in by_split:
        raise ValueError(
            f"it is unclear which files in {path} to read: {listing(doubtful or names, 10)}. "
            "List the right ones under `path` or `splits`; `biastrace init` suggests them."
        )
    files = {split: [str(folder / name) for name in part] for split, part in by_split.items()}
    if splits_anew or "test" not in files:
        return {**rest, "path": [file for part in files.values() for file in part]}
    return {**rest, "splits": files}
