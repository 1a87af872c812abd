"""The tables behind the paths that a user gives: files, members of a zip, sheets or splits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from biastrace.core.errors import UserError, listing
from biastrace.data.hub import hub_files
from biastrace.data.reading.options import DETECT_ALL, ReadOptions
from biastrace.data.reading.source import data_members, load_source
from biastrace.data.reading.table import Survey
from biastrace.data.reading.workbook import sheet_names
from biastrace.settings.folders import data_files, needs_datasets_library, split_parts
from biastrace.settings.sources import PIN, HubSource

# A file, with the member or sheet to read in it.
_Place = tuple[Path, ReadOptions]


@dataclass(frozen=True)
class Part:
    name: str  # What tells it from the others, and may name its split.
    path: Path
    split: str | None
    survey: Survey

    @property
    def table(self) -> pd.DataFrame:
        return self.survey.table

    @property
    def source(self) -> str | dict[str, Any]:
        """As a study file names it."""
        path = f"./{self.path}" if str(self.path).startswith("~") else str(self.path)
        options = vars(self.survey.options).items()
        given = {key: value for key, value in options if value != getattr(DETECT_ALL, key)}
        return {"path": path, **given} if given else path


@dataclass(frozen=True)
class Parts:
    parts: list[Part]
    note: str = ""
    hub: str | None = None
    """The folder, if only the `datasets` library reads it."""


def read_parts(
    paths: Sequence[Path],
    options: ReadOptions,
    survey: Callable[[Path, ReadOptions], Survey],
    scratch: Path,
) -> Parts:
    if len(paths) == 1 and paths[0].is_dir() and needs_datasets_library(paths[0]):
        files, _ = hub_files(HubSource.model_validate(str(paths[0]), context=PIN), scratch)
        parts = [Part(name, file, name, survey(file, DETECT_ALL)) for name, file in files.items()]
        return Parts(parts, hub=str(paths[0]))

    places: dict[str, _Place] = {}
    for path in paths:
        places |= _places(path, options, is_one_of_several=len(paths) > 1)

    def read(name: str, split: str | None = None) -> Part:
        file, its_options = places[name]
        return Part(name, file, split, survey(file, its_options))

    by_split, _ = split_parts(places)
    split_of = {name: split for split, names in by_split.items() for name in names}
    if len(places) == 1 or (len(paths) == len(places) and len(split_of) < len(places)):
        return Parts([read(name) for name in places])
    if "train" in by_split:
        parts = [read(name, split) for name, split in split_of.items()]
        why = "are named after splits"
    else:
        parts, errors = [], []
        for name in places:
            try:
                parts.append(read(name))
            except UserError as error:
                errors.append(error)
        if not parts:
            raise errors[0]
        parts = [max(parts, key=lambda part: part.table.size)]
        why = "is the largest table"
    used = [part.name for part in parts]
    if others := [name for name in places if name not in used]:
        return Parts(parts, f"{listing(used, 4)} {why}. Not read: {listing(others, 8)}.")
    return Parts(parts)


def _places(path: Path, options: ReadOptions, *, is_one_of_several: bool) -> dict[str, _Place]:
    prefix = f"{path}/" if is_one_of_several else ""
    if path.is_dir():
        if not (names := data_files(path)):
            raise UserError(f"The folder {path} holds no data file. Give the path of a file.")
        if len(names) == 1:
            return _places(path / names[0], options, is_one_of_several=is_one_of_several)
        return {prefix + name: (path / name, options) for name in names}
    if options.member is None and len(members := data_members(path)) > 1:
        return {prefix + name: (path, replace(options, member=name)) for name in members}
    if options.sheet is None and len(sheets := sheet_names(load_source(path, options))) > 1:
        return {prefix + name: (path, replace(options, sheet=name)) for name in sheets}
    return {str(path): (path, options)}
