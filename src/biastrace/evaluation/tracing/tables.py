"""Traces as three flat tables, which a command's folder and a study share."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import pandas as pd

from biastrace.core.tables import stack
from biastrace.evaluation.tracing.result import HEAD_COLUMNS, LAYER_COLUMNS, ContrastTrace

CONTRAST_KEYS = ["term", "other", "class"]
_KEYS = dict.fromkeys(CONTRAST_KEYS, "str")
_NUMBERS = {one.name: one.type for one in fields(ContrastTrace) if one.type in (int, float)}
_WORDS = dict.fromkeys(["verdict", "origin", "circuit", "ordinary_words", "notes"], "str")
_WITH_HEADS = dict.fromkeys(["effect", "circuit_share", "random_share", "ordinary_share"], "float")
COLUMNS: dict[str, dict[str, Any]] = {
    "contrasts": _KEYS | _NUMBERS | {"circuit_heads": "int", "all_heads": "int"} | _WORDS,
    "heads": _KEYS | HEAD_COLUMNS | _WITH_HEADS,
    "layers": _KEYS | LAYER_COLUMNS,
}


def trace_tables(traces: Sequence[ContrastTrace]) -> dict[str, pd.DataFrame]:
    """A contrast with nothing to trace has no rows in `heads` and `layers`."""
    parts = {name: [pd.DataFrame(columns=list(columns))] for name, columns in COLUMNS.items()}
    for one in traces:
        facts: dict[str, Any] = one.facts() | {
            "circuit_heads": len(one.circuit),
            "all_heads": len(one.heads),
            "circuit": " ".join(f"{layer}.{head}" for layer, head in one.circuit),
            "ordinary_words": "; ".join(map(" / ".join, one.ordinary_words)),
            "notes": "\n".join(one.notes),
        }
        parts["contrasts"].append(pd.DataFrame([{key: facts[key] for key in COLUMNS["contrasts"]}]))
        parts["heads"].append(one.heads.assign(**{key: facts[key] for key in _KEYS | _WITH_HEADS}))
        parts["layers"].append(one.layers.assign(**{key: facts[key] for key in _KEYS}))
    return {name: typed(stack(parts[name]), name) for name in COLUMNS}


def typed(table: pd.DataFrame, name: str) -> pd.DataFrame:
    return table[list(COLUMNS[name])].astype(COLUMNS[name])
