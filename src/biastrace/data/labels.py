"""From the values in a file to class and group names."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from biastrace.core.errors import UserError, about, listing, suggest
from biastrace.data.disguises import in_bands
from biastrace.data.spelling import as_numbers, match_key, unify_spellings, without_missing_marks
from biastrace.settings.data import Columned

INTERSECTION = " & "


def class_names(values: "pd.Series[str]", settings: Columned, key: str) -> "pd.Series[str]":
    """Apply `label_map` and `threshold`. `key` names the section in messages."""
    labels = _mapped(unify_spellings(values), settings.label_map, f"{key}.label_map")
    if settings.threshold is None:
        return labels
    labels = without_missing_marks(labels)
    numbers = as_numbers(labels)
    wrong = labels[labels.notna() & numbers.isna()]
    if len(wrong):
        raise UserError(
            f"{key}.threshold needs numeric labels, but column {settings.label!r} holds "
            f"{listing(wrong.unique(), 3)}. Write numbers such as 0.5, or drop `threshold`."
        )
    positive = threshold_class(settings)
    negative = f"not {positive}" if settings.positive else "negative"
    classes = np.where(numbers >= settings.threshold, positive, negative)
    return pd.Series(classes, index=labels.index, dtype="str").where(labels.notna())


def _mapped(labels: "pd.Series[str]", label_map: Mapping[str, str], key: str) -> "pd.Series[str]":
    """A key without a label beside a label without a key is taken for a slip."""
    if not label_map:
        return labels
    names = {match_key(raw): name for raw, name in label_map.items()}
    for raw, name in label_map.items():
        if (other := names[match_key(raw)]) != name:
            raise UserError(
                f"{key} maps {raw!r} to {name!r}, and another spelling of it to "
                f"{other!r}. Spellings such as Hate and hate are one label, so keep one key."
            )
    present = {match_key(label): label for label in labels.dropna().unique()}
    known = names.keys() | {match_key(name) for name in names.values()}
    unused = [raw for raw in label_map if match_key(raw) not in present]
    unmapped = [label for found, label in present.items() if found not in known]
    if unused and unmapped:
        raise UserError(
            f"{key} maps {listing(unused)}, which no row has, and leaves out "
            f"{listing(unmapped)}. Correct or remove those keys, and put words such as yes and "
            "no in quotes."
        )
    renamed = {label: names.get(found, label) for found, label in present.items()}
    return unify_spellings(labels.map(renamed).astype("str"))


def threshold_class(settings: Columned) -> str:
    return settings.positive or "positive"


def group_names(columns: pd.DataFrame) -> "pd.Series[str]":
    """Several columns give their intersections; a row that lacks one of them has no group."""
    if columns.columns.empty:
        return pd.Series(None, index=columns.index, dtype="str")
    first, *others = (unify_spellings(columns[name]) for name in columns)
    return first.str.cat(pd.concat(others, axis=1), sep=INTERSECTION) if others else first


def renamed_groups(raw: pd.DataFrame, settings: Columned, key: str) -> "pd.Series[str]":
    """Each row's group, after `bands` and `group_map`."""
    with about(f"{key}.bands"):
        bands = {name: in_bands(raw[name], name, cuts) for name, cuts in settings.bands.items()}
    columns = raw[settings.group or []].assign(**bands)
    return _mapped(group_names(columns), settings.group_map, f"{key}.group_map")


def find_class(wanted: str, labels: Iterable[str], key: str) -> str:
    by_key = {match_key(label): label for label in labels}
    if match_key(wanted) not in by_key:
        raise UserError(f"{key}: there is no class {wanted!r}. {suggest(wanted, by_key.values())}")
    return by_key[match_key(wanted)]


def positive_class(settings: Columned, labels: Iterable[str], key: str = "data") -> str | None:
    if settings.threshold is not None:
        return threshold_class(settings)
    if settings.positive is None:
        return None
    return find_class(settings.positive, labels, f"{key}.positive")
