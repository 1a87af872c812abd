"""The rows that a repair chooses on, and how a model's outputs on them are scored.

None of their texts is reported on: validation rows that repeat a test row's text are left out, and
`require_unreported` refuses any other overlap before the first job.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from biastrace.core.errors import UserError, listing
from biastrace.data.terms import TermMatcher, load_terms
from biastrace.evaluation.composition import class_codes, grouped_rows
from biastrace.evaluation.tables.term_auc import Subgroups
from biastrace.methods.base import Context
from biastrace.methods.repair import Repair
from biastrace.stats.classification import Codes, Floats, accuracy_measures, confusion, defined_mean
from biastrace.stats.scores import Scores
from biastrace.stats.term_auc import auc_influence, term_aucs


class NoGap(UserError):
    """The rows give a repair nothing to choose by."""


@dataclass(frozen=True, kw_only=True)
class Measured:
    f1: float
    lead: float
    """Of balanced accuracy over guessing."""
    gap: float
    noise: Floats
    """The distance between two of these is the standard error of their gaps' difference."""

    def fall_from(self, before: Self) -> float:
        """A gap below the chance level is no better than one at it."""
        return max(before.gap, 0) - max(self.gap, 0)


class Selection:
    """F1 is that of the validation rows. So is the gap, unless there are `further` rows."""

    def __init__(self, method: Repair, rows: pd.DataFrame, context: Context) -> None:
        """Raises if the rows cannot give a gap."""
        self.matcher = None
        if method.terms:
            overlapping = bool(method.select_on and method.select_on.match == "overlapping")
            terms = load_terms(method.terms, context.downloads)
            self.matcher = TermMatcher(terms, overlapping=overlapping)
        validation = rows[rows["split"] == "validation"]
        tested = rows.loc[rows["split"] == "test", "text"]
        self.validation = validation[~validation["text"].isin(tested)]
        self.further = _further_rows(method, context)
        self.gap_rows = self.validation if self.further is None else self.further
        self.labels = list(context.labels)
        self.positive_index = self.labels.index(context.positive) if context.positive else 0
        if self.validation.empty:
            raise NoGap(
                "Every validation text is also a test text, so the repair has no rows to choose "
                "its settings on. Give the validation split texts of its own."
            )
        self._grouped = grouped_rows(self.validation, self.labels, all_groups=True)
        if self.matcher:
            classes = class_codes(self.gap_rows["label"], self.labels)
            self._is_positive = classes == self.positive_index
            self._subgroups = Subgroups.find(self.gap_rows["text"].tolist(), self.matcher).rows
        self._require_gap()

    def require_unreported(self, reported: Mapping[str, pd.DataFrame]) -> None:
        """`reported` holds the rows of each set that results are given for, by its description."""
        chosen_on = {"validation split": self.validation}
        if self.further is not None:
            chosen_on["file in `select_on`"] = self.further
        for source, rows in chosen_on.items():
            for name, others in reported.items():
                if len(shared := rows.loc[rows["text"].isin(others["text"]), "text"].unique()):
                    raise UserError(
                        f"The repair chooses its settings on the {source}, which shares "
                        f"{len(shared):,} texts with {name}, such as {shared[0][:60]!r}. Results "
                        "on them would flatter it. Remove those texts from one of the two."
                    )

    @property
    def objective(self) -> str:
        """As provenance.json names it. Its name for the term gap is released, and so stays."""
        return "auc_gap" if self.matcher else "eo_excess"

    @property
    def texts(self) -> list[str]:
        return [*self.validation["text"], *(() if self.further is None else self.further["text"])]

    def measure(self, predicted: Codes, scores: Floats) -> Measured:
        """From a model's class, and its probability of the positive one, for each of `texts`."""
        predicted = predicted[: len(self.validation)].astype(np.int64)
        counts = confusion(true=self._grouped.true, predicted=predicted, classes=len(self.labels))
        measures = accuracy_measures(counts)
        f1 = float(measures["f1_weighted"])
        lead = float(measures["balanced_accuracy"]) - self._grouped.guessing
        if self.matcher:
            scores = scores[-len(self.gap_rows) :]
            aucs = term_aucs(scores, positive=self._is_positive, subgroups=self._subgroups)
            *_, influence = auc_influence(
                scores, positive=self._is_positive, subgroups=self._subgroups
            )
            gap = 1 - float(defined_mean(aucs.T).mean())
            return Measured(f1=f1, lead=lead, gap=gap, noise=influence.mean(0))
        excess = Scores(self._grouped, predicted).excess()
        draws = excess[1:].astype(np.float64)
        noise = (draws - draws.mean()) / np.sqrt(len(draws))
        return Measured(f1=f1, lead=lead, gap=float(excess[0]), noise=noise)

    def _require_gap(self) -> None:
        if self.matcher is None:
            if not self._grouped.has_gap:
                raise NoGap(
                    "The validation rows give no gap to lower: that needs two classes, each with "
                    "rows of two groups. Give the validation split a larger share in `data.split`."
                )
            return
        scores = np.zeros(len(self.gap_rows))
        aucs = term_aucs(scores, positive=self._is_positive, subgroups=self._subgroups)
        if np.isnan(defined_mean(aucs.T)).any():
            source = "validation rows" if self.further is None else "rows of `select_on`"
            raise NoGap(
                f"The {source} give no AUCs for the terms ({listing(self.matcher.terms, 5)}). "
                "They need positive and negative texts, with a term and without it. Check "
                "`terms`, or name a file of such rows in `select_on`."
            )


def _further_rows(method: Repair, context: Context) -> pd.DataFrame | None:
    if method.select_on is None:
        return None
    # The readers are slow to import, and every job that loads a study imports this module.
    from biastrace.data.test_sets import load_test_set

    try:
        return load_test_set(
            "select_on",
            method.select_on,
            labels=context.labels,
            positive=context.positive,
            downloads=context.downloads,
        ).table
    except UserError as error:
        raise UserError(str(error).removeprefix("test_sets.")) from error
