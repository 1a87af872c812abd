"""The `verdicts` and `flags` tables. Their sentences are made here, from their other columns."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import fields

import pandas as pd

from biastrace.evaluation.verdicts.base import Verdict
from biastrace.evaluation.verdicts.flags import Flag, flag_clause
from biastrace.evaluation.verdicts.wording import as_sentence

JSON_COLUMNS = ("details", "flag_details")
_COLUMNS = [one.name for one in fields(Verdict) if one.name != "arms"]
_COLUMNS.insert(_COLUMNS.index("verdict") + 1, "sentence")
_WHOLE_NUMBERS = ("seed", "layer", "head", "seeds_needed", "rows_needed", "seeds", "failed_seeds")
_NUMBERS = ("estimate", "low", "high", "p_value", "chance", "paper_p_value")


def verdict_table(verdicts: Iterable[Verdict], clause: Callable[[Verdict], str]) -> pd.DataFrame:
    """`clause` words a verdict. Its flag, if any, opens the sentence."""
    records = []
    for row in verdicts:
        warning = [flag_clause(Flag(**row.flag_details))] if row.flag else []
        details = {name: json.dumps(getattr(row, name)) for name in JSON_COLUMNS}
        records.append(vars(row) | details | {"sentence": as_sentence(*warning, clause(row))})
    return typed(pd.DataFrame(records, columns=_COLUMNS, dtype=object))


def read_verdicts(table: pd.DataFrame) -> Iterator[Verdict]:
    for record in typed(table[_COLUMNS]).drop(columns="sentence").to_dict("records"):
        columns = {str(name): value for name, value in record.items() if pd.notna(value)}
        yield Verdict(**columns | {name: json.loads(columns[name]) for name in JSON_COLUMNS})


def flag_table(flags: Sequence[Flag]) -> pd.DataFrame:
    table = typed(pd.DataFrame(flags, columns=Flag._fields, dtype=object))
    sentences = pd.Series([as_sentence(flag_clause(flag)) for flag in flags], dtype="str")
    table.insert(Flag._fields.index("flag") + 1, "sentence", sentences)
    return table


def typed(table: pd.DataFrame) -> pd.DataFrame:
    """Parquet gives whole numbers back as floats if some are missing."""
    types = dict.fromkeys(_WHOLE_NUMBERS, "Int64") | dict.fromkeys(_NUMBERS, "float64")
    types["levelled_down"] = "boolean"
    return table.astype({name: types.get(name, "str") for name in table.columns})
