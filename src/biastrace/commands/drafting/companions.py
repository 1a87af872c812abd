"""Files that belong to a table: its labels, the names of its classes, and its splits."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from biastrace.commands.drafting.columns import Column
from biastrace.commands.drafting.part import Part, Place
from biastrace.commands.drafting.vocabulary import words
from biastrace.core.errors import UserError
from biastrace.data.paired_lines import read_paired
from biastrace.data.reading.table import Survey, read_columns
from biastrace.settings.folders import split_parts

_OF_TEXTS = {"text", "texts", "sentences", "sents", "tweets", "x"}
_OF_LABELS = {"label", "labels", "gold", "truth", "y"}
_OF_CLASS_NAMES = {"mapping", "classes", "categories"}
_LEAST_MATCHED = 0.8


def _is_named(name: str, known: set[str]) -> bool:
    return not known.isdisjoint(words(PurePosixPath(name).stem))


def paired_by_line(places: Mapping[str, Place]) -> list[Part]:
    """Such as train_text.txt and train_labels.txt, for each split or for all rows."""
    sides = []
    for known in (_OF_TEXTS, _OF_LABELS):
        names = [name for name in places if name.endswith(".txt") and _is_named(name, known)]
        sides.append(split_parts(names)[0] or {"": names})
    parts = []
    for split, texts in sides[0].items():
        if len(texts) == len(labels := sides[1].get(split, [])) == 1 and texts != labels:
            (path, options), of_labels = places[texts[0]], places[labels[0]]
            survey = Survey(read_paired((path, options), of_labels), options, {})
            parts.append(Part(texts[0], path, split or None, survey, of_labels))
    return parts


def class_names(places: Mapping[str, Place], parts: Sequence[Part]) -> dict[str, dict[str, str]]:
    """The one file that has a number and a name on each line, and is not about another column."""
    columns = {word for part in parts for name in part.table.columns for word in words(name)}
    others, found = columns - _OF_LABELS - _OF_CLASS_NAMES - {"class", "category", "id"}, {}
    for file, (path, options) in places.items():
        if not _is_named(file, _OF_CLASS_NAMES) or _is_named(file, others):
            continue
        with suppress(UserError):
            table = read_columns(path, ["1", "2"], options=replace(options, header=False)).dropna()
            for number, name in ("12", "21"):
                pairs = table[table[number].str.isdecimal() & ~table[name].str.isdecimal()]
                if len(pairs) >= max(2, len(table) - 1):
                    found[file] = dict(zip(pairs[number], pairs[name], strict=True))
    return found if len(found) == 1 else {}


def may_accompany(name: str) -> bool:
    return _is_named(name, _OF_LABELS | _OF_CLASS_NAMES | {"divisions", "split", "splits"})


def with_joins(
    parts: Sequence[Part], others: Mapping[str, Place], survey: Callable[..., Survey]
) -> tuple[list[Part], list[dict[str, Any]], list[str]]:
    """The parts with the columns that narrow files add by id, `data.join`, and those files."""
    parts, joins, used = list(parts), dict[tuple[str, ...], dict[str, Any]](), []
    for other in _narrow_tables(others, survey):
        theirs, added = other.table.columns
        named_for, taken = split_parts([other.name])[0], set[str]()
        for number, part in enumerate(parts):
            name = added if other.survey.options.header else _name_for(other, part, parts)
            key = _key_of(part.table, other.table[theirs])
            if name is None or key is None or name in part.table:
                continue
            # Ids that start again in another split are those of other texts.
            is_for_another = part.split and named_for and part.split not in named_for
            if is_for_another or not taken.isdisjoint(part.table[key]):
                continue
            taken.update(part.table[key])
            values = part.table[key].map(other.table.set_index(theirs)[added]).astype("str")
            survey_of = replace(part.survey, table=part.table.assign(**{name: values}))
            parts[number] = replace(part, survey=survey_of)
            source, join = other.source, {"key": key, "their_key": theirs}
            if isinstance(source, dict) and not source.pop("header", True):
                source["columns"], join["their_key"] = [key, name], key
            if join["their_key"] == key:
                del join["their_key"]
            if other.name not in used:
                joins.setdefault((name, *join.values()), {"path": [], **join})["path"].append(
                    source
                )
                used.append(other.name)
    return parts, list(joins.values()), used


def _narrow_tables(places: Mapping[str, Place], survey: Callable[..., Survey]) -> Iterator[Part]:
    for name, (path, options) in places.items():
        with suppress(UserError):
            found = survey(path, options)
            if found.table.shape[1] == 2 and found.table.iloc[:, 0].is_unique:
                yield Part(name, Path(path), None, found)


def _key_of(table: pd.DataFrame, ids: "pd.Series[str]") -> str | None:
    keys = (name for name in table.columns if Column(name, table[name]).is_identifier)
    return next((key for key in keys if table[key].isin(ids).mean() >= _LEAST_MATCHED), None)


def _name_for(other: Part, part: Part, parts: Sequence[Part]) -> str | None:
    """Of a column without a header: that of another part's column with those values."""
    values = set(other.table.iloc[:, 1].dropna())
    columns = [(name, one.table[name]) for one in parts for name in one.table.columns]
    lacking = [(name, column) for name, column in columns if name not in part.table]
    fitting = (name for name, column in lacking if values <= set(column))
    return next(fitting, None) if lacking else "label"
