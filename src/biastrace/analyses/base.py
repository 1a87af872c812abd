"""What an analysis is. The rules make its jobs from this description.

Analysis modules are imported to plan a study, so they import torch only for type checking or
inside functions.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from biastrace.core.parquet import read_parquet
from biastrace.core.runs import RUN_COLUMNS, Run
from biastrace.core.tables import stack
from biastrace.settings.base import Section

if TYPE_CHECKING:
    from biastrace.models.families import Shape
    from biastrace.models.packed_predictor import PackedPredictor


@dataclass(frozen=True, kw_only=True)
class MeasureInput:
    predictor: PackedPredictor
    rows: pd.DataFrame
    settings: Mapping[str, Any]
    training: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The run's own training rows."""


@dataclass(frozen=True, kw_only=True)
class SummaryInput:
    """The runs of one model and method."""

    runs: Mapping[Run, Path]
    rows: pd.DataFrame

    def labelled(self, name: str) -> pd.DataFrame:
        """The file `name` of every run, one below the other, behind the columns of its run."""
        tables = {run: read_parquet(folder / name) for run, folder in self.runs.items()}
        return stack(
            table.assign(**run._asdict())[[*RUN_COLUMNS, *table.columns]]
            for run, table in tables.items()
        )


@dataclass(frozen=True, kw_only=True)
class DataInput:
    rows: pd.DataFrame
    settings: Mapping[str, Any]
    first_model: Path
    downloads: Path


@dataclass(frozen=True, kw_only=True)
class AnyAnalysis:
    tables: tuple[str, ...]
    settings: type[Section] = Section
    """Its keys, which become keys of the study file. Its jobs get their values."""
    needs: str = ""
    """What it must be given under the key of its own name. That key also turns it on."""
    needs_groups: bool = False
    tables_recipe: int = 1
    """Raise it when a change alters what `summarise` or `describe` gives."""


@dataclass(frozen=True, kw_only=True)
class Analysis(AnyAnalysis):
    """Of the runs that have attention."""

    summarise: Callable[[SummaryInput], dict[str, pd.DataFrame]]
    """Gives these runs' part of each table. A CPU job."""
    measure: Callable[[MeasureInput], pd.DataFrame] | None = None
    """Gives `<analysis>.parquet` in a run's folder. Without it, the analysis reads the dumps."""
    measure_recipe: int = 1
    """Raise it when a change alters what `measure` gives."""
    uses_positive: bool = False
    """Whether `measure` also gets `scoring`, the keys that name the positive class."""
    texts_measured: Callable[[Shape, Mapping[str, int], Mapping[str, Any]], int] | None = None
    """Forward passes of single texts in `measure`, from the rows by split and the settings."""
    first_seed_only: bool = False


@dataclass(frozen=True, kw_only=True)
class DataAnalysis(AnyAnalysis):
    """Of the data alone. A CPU job."""

    describe: Callable[[DataInput], dict[str, pd.DataFrame]]
    check: Callable[[Mapping[str, Any], Path], None]
    """Given its settings and the folder of downloads, reads its files before any job starts."""


def load_analysis(name: str) -> Analysis | DataAnalysis:
    found: Analysis | DataAnalysis = importlib.import_module(f"biastrace.analyses.{name}").ANALYSIS
    return found
