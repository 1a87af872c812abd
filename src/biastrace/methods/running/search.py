"""Fitting each point of a grid, and keeping the one that does best on the validation rows."""

import logging
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from biastrace.core.files import atomic, read_json, remove, write_json
from biastrace.methods.base import Candidate
from biastrace.stats.classification import Floats, accuracy_measures, confusion

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Fitted:
    save: Callable[[Path], None]
    validation_probabilities: Callable[[], Floats]
    history: list[dict[str, Any]]
    facts: dict[str, Any]
    """For provenance.json."""


def validation_score(probabilities: Floats, validation: pd.DataFrame, metric: str) -> float:
    true = validation["class"].to_numpy()
    if metric == "loss":
        of_true = probabilities[np.arange(len(true)), true]
        return float(-np.average(np.log(np.maximum(of_true, 1e-300)), weights=validation["weight"]))
    counts = confusion(true=true, predicted=probabilities.argmax(1), classes=probabilities.shape[1])
    return float(accuracy_measures(counts)[metric])


def search(
    candidates: Sequence[Candidate],
    fit: Callable[[Candidate], Fitted],
    *,
    validation: pd.DataFrame,
    target: Path,
    scratch: Path,
    fingerprint: str,
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Save the best classifier as `target`, and give its history and facts. Ties go to the first.

    `scratch` keeps finished points, so that a retry does not repeat them. The caller removes it.
    """
    if not candidates[0].choice:
        fitted = fit(candidates[0])
        fitted.save(target)
        return fitted.history, fitted.facts

    metric = candidates[0].method.choose_by
    journal = scratch / f"{fingerprint}.json"
    if not journal.exists():
        remove(scratch)
    done: list[dict[str, Any]] = read_json(journal) if journal.exists() else []

    def best() -> int:
        scores = [point["score"] for point in done]
        return int(np.argmin(scores) if metric == "loss" else np.argmax(scores))

    for candidate in candidates[len(done) :]:
        fitted = fit(candidate)
        score = validation_score(fitted.validation_probabilities(), validation, metric)
        log.info("%s: %s %.4f", candidate.choice, metric, score)
        done.append({"score": score, "history": fitted.history, "facts": fitted.facts})
        if best() == len(done) - 1:
            with atomic(scratch / f"point{best()}") as folder:
                fitted.save(folder)
        write_json(done, journal)
        for beaten in set(scratch.glob("point*")) - {scratch / f"point{best()}"}:
            remove(beaten)
        del fitted

    shutil.copytree(scratch / f"point{best()}", target)
    points = [
        {
            "settings": candidate.choice,
            "metric": metric,
            "score": point["score"],
            "chosen": index == best(),
            "seconds": sum(epoch["seconds"] for epoch in point["history"]),
        }
        for index, (candidate, point) in enumerate(zip(candidates, done, strict=True))
    ]
    return done[best()]["history"], {**done[best()]["facts"], "grid": points}
