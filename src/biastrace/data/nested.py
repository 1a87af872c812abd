"""Cells that hold a list or an object, as plain columns.

A pipeline's output, the votes of annotators and a list of tokens are understood.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

_OF_TOKENS = re.compile("token|words", re.IGNORECASE)


def unnested(record: Mapping[str, Any]) -> dict[str, Any]:
    """The field `a` of the column `b` becomes `b.a`. What is not understood stays as it is."""
    flat = dict(record)
    for name, value in record.items():
        if isinstance(value, list | dict):
            fields = _fields(name, value)
            flat[name] = fields.get("label", fields.pop("", value))
            flat |= {f"{name}.{key}": one for key, one in fields.items()}
    return flat | {name: one for name, one in record.items() if not isinstance(one, list | dict)}


def _fields(name: str, value: Any) -> dict[str, Any]:
    """Under "" is what the whole cell stands for, if that is not its field `label`."""
    if isinstance(value, dict) and value.keys() == {"label", "score"}:
        value = value if isinstance(value["label"], list) else [value]
    if isinstance(value, dict):
        sizes = {len(one) if isinstance(one, list) else None for one in value.values()}
        if len(sizes) != 1 or None in sizes:
            return {key: one for key, one in value.items() if not isinstance(one, list | dict)}
        # `datasets` keeps a list of objects as an object of lists.
        value = [dict(zip(value, one, strict=True)) for one in zip(*value.values(), strict=True)]
    if len(value) == 1 and isinstance(value[0], list):
        value = value[0]
    if not value:
        return {"": None}
    if _OF_TOKENS.search(name) and all(isinstance(one, str) for one in value):
        return {"": " ".join(value)}
    if not all(isinstance(one, dict) for one in value):
        return {}
    if _is_pipelines(value):
        best = max(value, key=lambda one: one["score"])
        return {**{str(one["label"]): one["score"] for one in value}, **best}
    keys = dict.fromkeys(key for one in value for key in one)
    return {key: _majority([one.get(key) for one in value]) for key in keys}


def _is_pipelines(items: Sequence[Mapping[str, Any]]) -> bool:
    """Annotators can give scores too, but they repeat labels."""
    fit = (one.keys() == {"label", "score"} and isinstance(one["score"], Real) for one in items)
    return all(fit) and len({str(one["label"]) for one in items}) == len(items)


def _majority(votes: Sequence[Any]) -> Any:
    """What more than half say, or None. A vote may name several, and then several may win."""
    lists = [vote if isinstance(vote, list) else [vote] for vote in votes if vote is not None]
    if any(isinstance(one, list | dict) for vote in lists for one in vote):
        return list(votes)
    counts = Counter(one for vote in lists for one in set(vote))
    winners = [one for one, count in counts.items() if 2 * count > len(lists)]
    return " & ".join(sorted(map(str, winners))) if len(winners) > 1 else next(iter(winners), None)
