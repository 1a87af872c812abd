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


@dataclass(frozen=True)
class Place:
    name: str  # What tells it from the others, and may name its split.
    path: Path
    options: ReadOptions = DETECT_ALL


@dataclass(frozen=True)
class Part:
    place: Place
    split: str | None
    survey: Survey

    @property
    def table(self) -> pd.DataFrame:
        return self.survey.table

    @property
    def source(self) -> str | dict[str, Any]:
        """As a study file names it."""
        path = str(self.place.path)
        path = f"./{path}" if path.startswith("~") else path
        options = vars(self.survey.options).items()
        given = {key: value for key, value in options if value != getattr(DETECT_ALL, key)}
        return {"path": path, **given} if given else path


@dataclass(frozen=True)
class Parts:
    parts: list[Part]
    notes: list[str]
    hub: str | None = None
    """The folder, if only the `datasets` library reads it."""


def read_parts(
    paths: Sequence[Path],
    options: ReadOptions,
    survey: Callable[[Path, ReadOptions], Survey],
    scratch: Path,
) -> Parts:
    def read(place: Place, split: str | None = None) -> Part:
        return Part(place, split, survey(place.path, place.options))

    if len(paths) == 1 and paths[0].is_dir() and needs_datasets_library(paths[0]):
        files, _ = hub_files(HubSource.model_validate(str(paths[0]), context=PIN), scratch)
        return Parts(
            [read(Place(name, file), name) for name, file in files.items()], [], str(paths[0])
        )

    places = {
        place.name: place for path in paths for place in _places(path, options, len(paths) > 1)
    }
    found = split_parts(places)
    split_of = {name: split for split, names in found.by_split.items() for name in names}
    if len(places) == 1 or (len(paths) == len(places) and len(split_of) < len(places)):
        return Parts([read(place) for place in places.values()], [])
    if "train" in found.by_split:
        parts = [read(places[name], split) for name, split in split_of.items()]
    else:
        parts, errors = [], []
        for place in places.values():
            try:
                parts.append(read(place))
            except UserError as error:
                errors.append(error)
        if not parts:
            raise errors[0]
        parts = [max(parts, key=lambda part: part.table.size)]
    used = [part.place.name for part in parts]
    notes = []
    if others := [name for name in places if name not in used]:
        why = "are named after splits" if "train" in found.by_split else "is the largest table"
        notes.append(f"{listing(used, 4)} {why}. Not read: {listing(others, 8)}.")
    return Parts(parts, notes)


def _places(path: Path, options: ReadOptions, is_one_of_several: bool) -> list[Place]:
    if path.is_dir():
        if not (names := data_files(path)):
            raise UserError(f"The folder {path} holds no data file. Give the path of a file.")
        if len(names) == 1:
            return _places(path / names[0], options, is_one_of_several)
        places = [Place(name, path / name, options) for name in names]
    elif options.member is None and len(members := data_members(path)) > 1:
        places = [Place(name, path, replace(options, member=name)) for name in members]
    elif options.sheet is None and len(sheets := sheet_names(load_source(path, options))) > 1:
        places = [Place(name, path, replace(options, sheet=name)) for name in sheets]
    else:
        return [Place(str(path), path, options)]
    if is_one_of_several:
        return [replace(place, name=f"{path}/{place.name}") for place in places]
    return places
