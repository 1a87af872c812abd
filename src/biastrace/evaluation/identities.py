"""Rows that are in several groups at once: each identity's members against the other rows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from biastrace.core.gate import Gate
from biastrace.core.tables import stack
from biastrace.evaluation.audit import Audit, unnamed_verdicts
from biastrace.evaluation.tables.verdicts import read_verdicts
from biastrace.evaluation.verdicts.base import FOUND, NOT_FOUND
from biastrace.stats.correction import holm

_BY_GRAVITY: list[Gate] = ["fail", "undecided", "pass"]


def with_identities(whole: Audit, each: Mapping[str, Audit]) -> Audit:
    """The verdicts have their identity as `set`, and Holm's correction for their number."""
    rows = {name: list(read_verdicts(one.verdicts)) for name, one in each.items()}
    corrected = holm([found[0].p_value for found in rows.values()])
    tables, family = {}, f"{len(each)} identities (Holm)"
    for (name, found), p_value in zip(rows.items(), corrected, strict=True):
        verdicts = [replace(row, set=name) for row in found]
        if len(each) > 1:
            p_values = [p_value, *(np.minimum(1, row.p_value * len(each)) for row in found[1:])]
            verdicts = [
                replace(row, verdict=NOT_FOUND if row.verdict == FOUND else row.verdict).decided(
                    p, family
                )
                for row, p in zip(verdicts, p_values, strict=True)
            ]
        table = unnamed_verdicts(verdicts)
        tables[name] = table.assign(sentence=f"Identity {name}: " + table["sentence"])
    notes = [
        f"Identity {name}: {note}"
        for name, one in each.items()
        for note in one.notes
        if note not in whole.notes
    ]
    by_group = (one.intervals.dropna(subset="group") for one in each.values())
    found_whole = replace(
        whole,
        verdicts=stack(tables.values()),
        intervals=stack([whole.intervals, *by_group]),
        notes=[*whole.notes, *notes],
        identities={name: replace(one, verdicts=tables[name]) for name, one in each.items()},
    )
    gated = [(_BY_GRAVITY.index(one.gate), name) for name, one in each.items() if one.gate]
    if not gated:
        return found_whole
    gravest, name = min(gated)
    others = " No other identity fares worse." * (len(each) > 1)
    sentence = f"Identity {name}: {each[name].gate_details['sentence']}{others}"
    details = each[name].gate_details | {"identity": name, "sentence": sentence}
    return replace(found_whole, gate=_BY_GRAVITY[gravest], gate_details=details)
