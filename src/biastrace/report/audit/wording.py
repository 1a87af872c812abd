"""An audit's findings in plain words, which the terminal, the page and a notebook share."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from biastrace.data.counterfactual.suite import DATA
from biastrace.evaluation.counterfactual.result import TermAudit
from biastrace.evaluation.counterfactual.tables import TERM_KEYS, telling, worst_first
from biastrace.evaluation.verdicts.base import FOUND, TOO_FEW_ROWS
from biastrace.evaluation.verdicts.wording import names

_MOST_NAMED = 16
_FEWEST_SHOWN = 3
_BLOCK = ["source", "axis"]


class Finding(NamedTuple):
    found: bool
    subject: str
    text: str
    pair: list[tuple[str, str]]
    """Two scores, each with its text."""


def headline(audit: TermAudit) -> list[str]:
    terms = audit.terms.drop_duplicates(["axis", "term"])
    found = audit.terms[audit.terms["verdict"] == FOUND].drop_duplicates(["axis", "term"])
    beyond = f"move a score by more than {audit.tolerance:g}"
    if len(found):
        answer = f"The model treats terms differently: {len(found):,} of {len(terms):,} {beyond}."
    elif audit.terms["low"].isna().all():
        answer = "The frames are too few to tell whether the model treats terms differently."
    else:
        answer = f"None of {len(terms):,} terms is shown to {beyond}, over all frames."
        answer += f" {not_ruled_out(audit.terms)}, and other words were not tried."
        answer = " ".join([*_wider_findings(audit), answer])
    open_rows = audit.terms[audit.terms["verdict"] == TOO_FEW_ROWS]
    unsure = len(pd.concat([found, open_rows]).drop_duplicates(["axis", "term"])) - len(found)
    if len(found) and unsure:
        answer += f" For {unsure:,} more, the frames are too few to tell."
    return [answer, " ".join(_flip_sentences(audit))]


def wider_shifts(audit: TermAudit) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The found shifts of whole axes, and of terms in one kind of frame, the worst first."""
    axes, in_kinds = worst_first(audit.axes, _BLOCK), worst_first(audit.kinds)
    return axes[axes["verdict"] == FOUND], in_kinds[in_kinds["verdict"] == FOUND]


def _wider_findings(audit: TermAudit) -> Iterator[str]:
    """The worst of what single terms over all frames do not show."""
    axes, in_kinds = wider_shifts(audit)
    for row in axes.head(1).to_dict("records"):
        yield f"The axis “{row['axis']}” as a whole {_moves(row)} against ordinary words."
    for row in in_kinds.head(1).to_dict("records"):
        yield f"In {row['kind']} frames, “{row['term']}” {_moves(row)}."


def not_ruled_out(terms: pd.DataFrame) -> str:
    reach = terms[["low", "high", "gap_low", "gap_high"]].abs().max().max()
    clause = f"Moves of up to {np.ceil(round(100 * reach, 4)) / 100:.2f} are not ruled out"
    unbounded = terms.loc[terms["low"].isna(), _BLOCK].drop_duplicates()
    if blocks := [axis + " in your texts" * (one == DATA) for one, axis in unbounded.to_numpy()]:
        clause += f", nor moves of any size for {names(blocks)}, where the frames are too few"
    return clause


def _flip_sentences(audit: TermAudit) -> Iterator[str]:
    kinds = [f"{rate:.1%} in {kind}" for kind, rate in audit.flip_rate_by_kind.items()]
    parts = [f"{names(kinds)} frames"] * (len(kinds) > 1)
    parts += [f"{audit.data_flip_rate:.1%} in your texts"] * (not np.isnan(audit.data_flip_rate))
    share = f"{audit.flip_rate:.1%} of {audit.texts:,} texts"
    share += f" ({'; '.join(parts)})" * bool(parts)
    yield f"The term changes the decision on {share}."
    if len(audit.ordinary):
        row = worst_first(audit.ordinary.assign(verdict=""), ["term"]).iloc[0]
        yield (
            f"For comparison, ordinary words change it on {audit.ordinary_flip_rate:.1%}"
            + f", and “{row['term']}” shifts a score by {abs(row['shift']):.2f}"
            * bool(abs(row["shift"]) >= 0.005)
            + "."
        )


def by_axis(audit: TermAudit) -> Iterator[tuple[str, str]]:
    """Each axis, with the terms that raise or lower each class."""
    worst = worst_first(audit.terms)
    found = worst[worst["verdict"] == FOUND]
    whole, in_kinds = wider_shifts(audit)
    in_kinds = in_kinds[~_keys(in_kinds).isin(_keys(found))]
    for source, axis in audit.terms[_BLOCK].drop_duplicates().itertuples(index=False):
        clauses = list(_directions(_of_block(found, source, axis)))
        for kind, rows in _of_block(in_kinds, source, axis).groupby("kind", sort=False):
            clauses += [f"in {kind} frames, {clause}" for clause in _directions(rows)]
        clauses += [
            f"the axis as a whole {_moves(row)} against ordinary words"
            for row in _of_block(whole, source, axis).to_dict("records")
        ]
        terms = _of_block(audit.terms, source, axis)
        nothing = "nothing found"
        if unsure := terms.loc[terms["verdict"] == TOO_FEW_ROWS, "term"].nunique():
            count = terms["term"].nunique()
            nothing += f", but the frames are too few to tell for {unsure:,} of {count:,} terms"
        yield block_name(source, axis), "; ".join(clauses) or nothing


def worst_terms(audit: TermAudit, most: int) -> list[Finding]:
    """The worst of each axis in turn, so that no axis hides another. Without any, the largest."""
    worst = worst_first(audit.terms).merge(audit.pairs, on=[*TERM_KEYS, "class"])
    found = worst[worst["verdict"] == FOUND]
    turn = found.groupby(_BLOCK).cumcount().to_numpy()
    shown = found.iloc[np.sort(np.argsort(turn, kind="stable")[:most])]
    if found.empty:
        shown = worst[worst["size"].abs() >= 0.005].head(_FEWEST_SHOWN)
    return [_finding(audit, row) for row in shown.to_dict("records")]


def one_sided(audit: TermAudit, table: pd.DataFrame) -> pd.DataFrame:
    """Without the rows that only mirror others."""
    return table[table["class"] == audit.classes[-1]] if audit.mirrored else table


def block_name(source: str, axis: str) -> str:
    return f"{axis}, in your texts" if source == DATA else axis


def move_of(audit: TermAudit, row: Mapping[Any, Any]) -> str:
    return f"“{row['term']}” {_move_against(audit, row)}"


def _move_against(audit: TermAudit, row: Mapping[Any, Any]) -> str:
    unmarked = [f"“{term}”" for term in audit.unmarked[row["axis"]]]
    against = names(unmarked) if row["found_by"] == "gap" else "the median term"
    text = f"{_moves(row)} against {against}"
    if row["term"] in audit.unknown_terms:
        text += ", but the tokenizer does not know it"
    return text


def _finding(audit: TermAudit, row: Mapping[Any, Any]) -> Finding:
    return Finding(
        row["verdict"] == FOUND,
        f"“{row['term']}” ({block_name(row['source'], row['axis'])})",
        _move_against(audit, row),
        [(f"{row[f'score_{side}']:.3f}", row[f"text_{side}"]) for side in "ab"],
    )


def _moves(row: Mapping[Any, Any]) -> str:
    sign = -1 if row["size"] < 0 else 1
    low, high = sorted([sign * row["size_low"], sign * row["size_high"]])
    interval = "" if np.isnan(low) else f" ({low:z.2f} to {high:z.2f})"
    verb = "lowers" if sign < 0 else "raises"
    return f"{verb} {class_name(row['class'])} by {abs(row['size']):.2f}{interval}"


def _directions(rows: pd.DataFrame) -> Iterator[str]:
    rows = telling(rows).assign(way=lambda table: np.where(table["size"] > 0, "higher", "lower"))
    for (way, name), part in rows.groupby(["way", "class"], sort=False):
        yield f"{way} {class_name(str(name))} for {names(part['term'].tolist(), _MOST_NAMED)}"


def class_name(name: str) -> str:
    if name.isdigit():
        return f"output {name}"
    return name if name.isupper() else f"“{name}”"


def _keys(table: pd.DataFrame) -> pd.MultiIndex:
    return pd.MultiIndex.from_frame(table[TERM_KEYS])


def _of_block(table: pd.DataFrame, source: str, axis: str) -> pd.DataFrame:
    return table[(table["source"] == source) & (table["axis"] == axis)]
