"""From columns as people keep them to the codes that the measures take."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from biastrace.core.errors import UserError, listing
from biastrace.data.labels import as_numbers, find_class, group_names, without_missing_marks
from biastrace.data.rows import MOST_CLASSES, MOST_GROUPS
from biastrace.data.spelling import MISSING_MARKS, match_key, unify_spellings
from biastrace.data.terms import TermMatcher
from biastrace.evaluation.audit import Audit, TermScores, audit
from biastrace.evaluation.composition import class_codes
from biastrace.evaluation.tables.evidence import scored_set
from biastrace.evaluation.tables.term_auc import Subgroups
from biastrace.stats.classification import Floats

_FEW_STRAY_PREDICTIONS = 0.05
_ROWS_OF_A_SLIP = 2


@dataclass(frozen=True, kw_only=True)
class Predictions:
    """Columns of text, with one index."""

    label: "pd.Series[str]"
    predicted: "pd.Series[str] | None"
    groups: pd.DataFrame
    scores: "pd.Series[str] | None"
    text: "pd.Series[str] | None"


def audit_predictions(
    given: Predictions, *, positive: str | None, terms: Sequence[str] | None
) -> Audit:
    _check_request(given, positive, terms)
    rows, dropped = _usable_rows(given)
    labels = sorted({*rows["label"], *rows.get("predicted", ())})
    notes = [f"{n:,} rows have {reason} and are left out." for reason, n in dropped.items()]
    notes += _check_classes(rows)
    notes += _check_groups(rows) if given.groups.shape[1] else []
    for column, kind in {"label": "class", "group": "group"}.items():
        notes += _check_slips(rows[column], kind)
    if positive is not None:
        positive = find_class(positive, sorted(set(rows["label"])), "positive")
    term_scores = None
    if terms is not None:
        term_scores = TermScores(_numbers(rows["score"]), _subgroups(rows["text"], terms))
    found = audit(
        scored_set("test", rows, labels, positive),
        class_codes(rows["predicted"], labels) if "predicted" in rows else None,
        term_scores,
    )
    if term_scores and found.metrics["auc_subgroup"] < 0.4:
        notes.append(f"The AUCs are far below 0.5. Are the scores really higher for {positive}?")
    return replace(found, dropped=dropped, notes=[*notes, *found.notes])


def _check_request(given: Predictions, positive: str | None, terms: Sequence[str] | None) -> None:
    for_aucs = {"score": given.scores, "text": given.text, "terms": terms}
    missing = [name for name, value in {**for_aucs, "positive": positive}.items() if value is None]
    if missing and any(value is not None for value in for_aucs.values()):
        raise UserError(
            f"The term AUCs need a score, a text, terms and a positive; add {listing(missing)}."
        )
    if given.predicted is None and (terms is None or given.groups.shape[1]):
        raise UserError("Name the predicted classes too, as `predicted`.")


def _usable_rows(given: Predictions) -> tuple[pd.DataFrame, dict[str, int]]:
    label = unify_spellings(given.label)
    rows = pd.DataFrame({"label": label, "group": group_names(given.groups)})
    if given.predicted is not None:
        spelled = {match_key(name): name for name in label.dropna().unique()}
        predicted = unify_spellings(given.predicted)
        names = {name: spelled.get(match_key(name), name) for name in predicted.dropna().unique()}
        rows["predicted"] = predicted.map(names).astype("str")
    if given.scores is not None and given.text is not None:
        rows = rows.assign(score=without_missing_marks(given.scores).str.strip(), text=given.text)
    dropped = {}
    reasons = {"label": "label", "predicted": "prediction", "score": "score", "text": "text"}
    for column, name in reasons.items():
        if column in rows and (count := int(rows[column].isna().sum())):
            dropped[f"no {name}"], rows = count, rows.dropna(subset=column)
    if rows.empty:
        raise UserError(f"No row is left to score: they have {' or '.join(dropped) or 'none'}.")
    return rows, dropped


def _check_classes(rows: pd.DataFrame) -> Iterator[str]:
    labels = sorted(set(rows["label"]))
    if not 2 <= len(labels) <= MOST_CLASSES:
        raise UserError(
            f"The labels give {len(labels):,} classes ({listing(labels, 3)}), but scoring needs 2 "
            f"to {MOST_CLASSES:,}. Name another column."
        )
    if "predicted" not in rows:
        return
    stray = rows.loc[~rows["predicted"].isin(labels), "predicted"]
    names, never = sorted(set(stray)), sorted(set(labels) - set(rows["predicted"]))
    if stray.str.fullmatch(r"-?\d*[.,]\d+([eE][+-]?\d+)?").any() or len(names) > MOST_CLASSES:
        raise UserError(
            f"The predictions ({listing(names, 3)}) are not among the classes "
            f"({listing(labels, 5)}). If they are scores, turn them into classes first."
        )
    if never and len(stray) > _FEW_STRAY_PREDICTIONS * len(rows):
        raise UserError(
            f"{len(stray):,} predictions are {listing(names, 5)}, which no label is, and none is "
            f"{listing(never, 5)}. Give both columns the same names for the classes."
        )
    if names:
        yield (
            f"{len(stray):,} predictions are no label ({listing(names, 5)}). They count as wrong, "
            "and as classes in the macro F1."
        )


def _check_groups(rows: pd.DataFrame) -> Iterator[str]:
    groups = rows["group"].dropna().unique()
    if not 2 <= len(groups) <= MOST_GROUPS:
        raise UserError(
            f"There are {len(groups):,} groups ({listing(groups, 3)}), but scoring needs 2 to "
            f"{MOST_GROUPS}. Name another column."
        )
    for name in sorted(groups):
        if match_key(name) in MISSING_MARKS:
            yield f"{name!r} is read as a group. If it means none, leave those cells empty."
    if without := int(rows["group"].isna().sum()):
        yield f"{without:,} rows have no group, and are left out of group measures."


def _check_slips(names: "pd.Series[str]", kind: str) -> Iterator[str]:
    """A totals row or a typing slip counts as much as a real class or group."""
    sizes = names.value_counts()
    if len(tiny := sizes.index[sizes <= _ROWS_OF_A_SLIP]) and sizes.iloc[0] > 10 * _ROWS_OF_A_SLIP:
        yield (
            f"Check the {kind} {listing(sorted(tiny), 5)}, of only one or two rows: a slip or a "
            "row of totals would distort every measure."
        )


def _numbers(scores: "pd.Series[str]") -> Floats:
    """Also with a decimal comma, or in per cent, as spreadsheets save them."""
    numbers = as_numbers(scores.str.rstrip("% \u00a0")).to_numpy()
    if np.isnan(numbers).any():
        raise UserError(f"A score must be a number, not {listing(scores[np.isnan(numbers)], 3)}.")
    return np.where(scores.str.endswith("%"), numbers / 100, numbers)


def _subgroups(texts: "pd.Series[str]", terms: Sequence[str]) -> Subgroups:
    subgroups = Subgroups.find(texts.tolist(), TermMatcher(terms))
    if not any(map(len, subgroups.rows)):
        raise UserError(f"No text mentions any of the terms ({listing(subgroups.terms, 5)}).")
    return subgroups
