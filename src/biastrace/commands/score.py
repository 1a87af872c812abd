"""`biastrace score`: predictions from a file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from biastrace.core.errors import UserError, about
from biastrace.data.reading.columns import name_key
from biastrace.data.reading.options import DETECT_ALL, ReadOptions, keys_as_options
from biastrace.data.reading.table import read_columns
from biastrace.data.terms import read_terms
from biastrace.evaluation.audit import Audit
from biastrace.evaluation.outside_predictions import audit_predictions
from biastrace.evaluation.outside_rows import Predictions, Request
from biastrace.evaluation.repeats import ID_NAMES, TEXT_NAMES


def parse_bands(options: Sequence[str]) -> dict[str, list[float]]:
    try:
        parts = (option.rpartition("=") for option in options)
        return {name: [float(cut) for cut in cuts.split(",")] for name, _, cuts in parts}
    except ValueError:
        raise UserError("Write --bands as COLUMN=CUT,CUT, such as age=30,50.") from None


def parse_renames(options: Sequence[str]) -> dict[str, str]:
    pairs = [option.partition("=")[::2] for option in options]
    if not all(map(all, pairs)):
        raise UserError("Write --rename as PREDICTED=LABEL, such as LABEL_1=toxic.")
    return dict(pairs)


def score_file(
    path: Path,
    columns: Mapping[str, str | None],
    *,
    groups: Sequence[str],
    identities: Sequence[str] = (),
    terms: Path | None,
    asked: Request,
    options: ReadOptions,
) -> Audit:
    """`columns` names the file's column for each field of `Predictions`."""
    named = {role: name for role, name in columns.items() if name is not None}
    names = list(dict.fromkeys([*named.values(), *groups, *identities]))
    others = [name for name in (*TEXT_NAMES, *ID_NAMES) if name not in map(name_key, names)]
    with keys_as_options():
        try:
            table = read_columns(path, names, optional=others, options=options)
        except UserError:
            # A column that nobody asked for must not stop the command.
            table = read_columns(path, names, options=options)
    given = Predictions(
        **{role: table[name] for role, name in named.items()},
        groups=table[list(dict.fromkeys(groups))],
        identities=table[list(dict.fromkeys(identities))],
        others={name: table[name] for name in others if name in table},
    )
    words = None if terms is None else read_terms(terms, DETECT_ALL)
    with about(str(path)):
        return audit_predictions(given, replace(asked, terms=words))
