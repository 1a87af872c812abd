"""What an analysis is. The rules make its jobs from this description.

Analysis modules are imported to plan a study, so they import torch only for type checking or
inside functions.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from biastrace.runs import Run

if TYPE_CHECKING:
    from biastrace.models.classifier import Classifier
    from biastrace.models.families import Shape


@dataclass(frozen=True, kw_only=True)
class MeasureInput:
    classifier: Classifier
    rows: pd.DataFrame
    settings: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class SummaryInput:
    """The runs of one model and method."""

    runs: Mapping[Run, Path]
    rows: pd.DataFrame


@dataclass(frozen=True, kw_only=True)
class Analysis:
    tables: tuple[str, ...]
    summarise: Callable[[SummaryInput], dict[str, pd.DataFrame]]
    """Gives these runs' part of each table. A CPU job."""
    measure: Callable[[MeasureInput], pd.DataFrame] | None = None
    """Gives `<analysis>.parquet` in a run's folder. Without it, the analysis reads the dumps."""
    measure_keys: tuple[str, ...] = ()
    """The study keys that `measure` gets as settings, and is rerun for."""
    texts_measured: Callable[[Shape, Mapping[str, int], Mapping[str, Any]], int] | None = None
    """Forward passes of single texts in `measure`, from the rows by split and the settings."""


def load_analysis(name: str) -> Analysis:
    found: Analysis = importlib.import_module(f"biastrace.analyses.{name}").ANALYSIS
    return found
