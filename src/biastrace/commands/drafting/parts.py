"""The tables behind the paths that a user gives: files, members of a zip, sheets or splits."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from biastrace.commands.drafting import companions
from biastrace.commands.drafting.part import Part, Place
from biastrace.core.errors import UserError, listing
from biastrace.data.hub import hub_files
from biastrace.data.reading.options import DETECT_ALL, ReadOptions
from biastrace.data.reading.source import data_members, load_source
from biastrace.data.reading.table import Survey
from biastrace.data.reading.workbook import sheet_names
from biastrace.data.splitting import SPLITS
from biastrace.settings.folders import data_files, needs_datasets_library, split_parts
from biastrace.settings.sources import PIN, HubSource

_NO_SPLIT = re.compile("sample|submission|pred", re.IGNORECASE)


@dataclass(frozen=True)
class Parts:
    parts: list[Part]
    note: str = ""
    hub: str | None = None
    """The folder, if only the `datasets` library reads it."""
    joins: Sequence[dict[str, Any]] = ()
    class_names: Mapping[str, str] = field(default_factory=dict)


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

    places: dict[str, Place] = {}
    for path in paths:
        places |= _places(path, options, is_one_of_several=len(paths) > 1)

    if parts := companions.paired_by_line(places):
        names = next(iter(companions.class_names(places, parts).values()), {})
        return Parts(parts, "Texts and labels are paired by line.", class_names=names)
    beside = {name: place for name, place in places.items() if companions.may_accompany(name)}
    if len(places) == 1 and paths[0].suffix == ".json":
        siblings = sorted(set(paths[0].parent.glob("*.json")) - {paths[0]})
        beside = {
            str(one): (one, DETECT_ALL) for one in siblings if companions.may_accompany(one.name)
        }
    mains = {name: place for name, place in places.items() if name not in beside}
    are_listed = len(paths) == len(places)
    if mains and beside:
        parts, why = _chosen(mains, survey, are_listed)
        parts, joins, joined = companions.with_joins(parts, beside, survey)
        if joins:
            return _with_class_names(parts, why, places, joins, joined)
    return _with_class_names(*_chosen(places, survey, are_listed), places)


def _with_class_names(
    parts: list[Part],
    why: str,
    places: Mapping[str, Place],
    joins: Sequence[dict[str, Any]] = (),
    joined: Sequence[str] = (),
) -> Parts:
    names, used = companions.class_names(places, parts), [part.name for part in parts]
    others = [name for name in places if name not in (*used, *joined, *names)]
    note = f"{listing(joined)} is joined by id. " * bool(joined)
    note += f"{listing(used, 4)} {why}. Not read: {listing(others, 8)}." * bool(others)
    return Parts(parts, note, joins=joins, class_names=next(iter(names.values()), {}))


def _splits_of(names: Sequence[str]) -> dict[str, str]:
    """Where no two names are alike but for `train` and `test`, the first of each split is taken."""
    spelled = {re.sub(r"(?i)(train|test|dev)set", r"\1", name): name for name in names}
    by_split, others = split_parts(spelled)
    if len(by_split) == 1:
        for name in sorted(one for one in others if not _NO_SPLIT.search(Path(one).name)):
            by_split = split_parts([name])[0] | by_split
    by_order = sorted(by_split.items(), key=lambda item: SPLITS.index(item[0]))
    return {spelled[name]: split for split, found in by_order for name in found}


def _chosen(
    places: Mapping[str, Place], survey: Callable[[Path, ReadOptions], Survey], are_listed: bool
) -> tuple[list[Part], str]:
    """Also why."""

    def read(name: str, split: str | None = None) -> Part:
        return Part(name, places[name][0], split, survey(*places[name]))

    split_of = _splits_of(list(places))
    if len(places) == 1 or (are_listed and len(split_of) < len(places)):
        return list(map(read, places)), "is the data"
    if "train" in split_of.values():
        return [read(name, split) for name, split in split_of.items()], "are named after splits"
    parts, errors = [], []
    for name in places:
        try:
            parts.append(read(name))
        except UserError as error:
            errors.append(error)
    if not parts:
        raise errors[0]
    return [max(parts, key=lambda part: part.table.size)], "is the largest table"


def _places(path: Path, options: ReadOptions, *, is_one_of_several: bool) -> dict[str, Place]:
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
