"""The eraser of `erase`, fitted so that it takes the group and leaves the class."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch
from concept_erasure import LeaceEraser
from torch import Tensor

from biastrace.data.sampling import stratified_sample
from biastrace.models.classifier import Classifier
from biastrace.models.editing import classifier_inputs, fold_into_classifier
from biastrace.repairs.problem import Problem, Trial
from biastrace.seeds import random_stream


@dataclass(frozen=True, kw_only=True)
class Erasure:
    """Takes x to x − (x − mean) @ removed.T."""

    removed: Tensor
    mean: Tensor
    rows: pd.DataFrame
    """Those that it was fitted to."""

    def fold_into(self, classifier: Classifier, strength: float) -> None:
        removed = strength * self.removed
        matrix = torch.eye(len(removed), dtype=removed.dtype) - removed
        fold_into_classifier(classifier, matrix, removed @ self.mean)


def erasure_trials(problem: Problem, *, strengths: Sequence[float], most_rows: int) -> list[Trial]:
    erasure = fit_erasure(problem, most_rows)
    if erasure is None:
        return []
    concept = "the terms" if problem.selection.matcher else "the group"
    return [
        problem.attempt(
            partial(erasure.fold_into, strength=strength),
            choice=f"erased {concept} from the classifier's input"
            + (f", at {strength:.0%} of full strength" if strength < 1 else ""),
            settings={"strength": strength, "fitted_rows": len(erasure.rows)},
        )
        for strength in strengths
    ]


def fit_erasure(problem: Problem, most_rows: int) -> Erasure | None:
    """None if the concept does not vary within any class of the training rows."""
    rng, matcher = random_stream(problem.seed, "erasure"), problem.selection.matcher
    if matcher:
        rows = stratified_sample(problem.training, most_rows, ["label"], rng)
        concept = pd.DataFrame(matcher.mentions(rows["text"].tolist()), rows.index, dtype=float)
    else:
        rows = balanced_within_class(problem.training, most_rows, rng)
        concept = pd.get_dummies(rows["group"], dtype=float)
    # Terms cannot be balanced, nor can a class that lacks a group. Centring unties those too.
    concept -= concept.groupby(rows["label"]).transform("mean")
    concept = concept.loc[:, concept.std() > 0]
    if concept.empty:
        return None
    classifier = problem.classifier
    inputs = classifier_inputs(classifier, classifier.encode(rows["text"].tolist())).double()
    # The package's defaults trade exact erasure for stability in later layers; none follows here.
    eraser = LeaceEraser.fit(
        inputs,
        torch.tensor((concept / concept.std()).to_numpy()),
        constrain_cov_trace=False,
        svd_tol=1e-6,
    )
    return Erasure(removed=eraser.proj_left @ eraser.proj_right, mean=inputs.mean(0), rows=rows)


def balanced_within_class(rows: pd.DataFrame, most: int, rng: np.random.Generator) -> pd.DataFrame:
    """In each class, equally many rows of each group that it has; about `most` in all, at most."""
    shuffled = rows[rows["group"].notna()].sample(frac=1, random_state=rng)
    cells = shuffled.groupby(["label", "group"])
    smallest = cells["text"].transform("size").groupby(shuffled["label"]).transform("min")
    share = min(1.0, most / max(1, int((cells.cumcount() < smallest).sum())))
    return shuffled[cells.cumcount() < (share * smallest).clip(lower=1) // 1].sort_index()
