"""What every run starts from and leaves on record, whether it fine-tunes or not."""

import importlib.metadata
import os
import platform
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from biastrace.core.files import (
    atomic_together,
    file_sha256,
    json_sha256,
    read_json,
    remove,
    write_json,
)
from biastrace.core.parquet import read_facts, read_parquet, write_parquet
from biastrace.core.runs import Run
from biastrace.core.seeds import derive_seed
from biastrace.data.labels import positive_class
from biastrace.data.variants import capped
from biastrace.methods.base import Candidate, Context, load_method
from biastrace.methods.running.search import Fitted, search
from biastrace.settings.data import Columned
from biastrace.settings.training import Training

_RECORDED_PACKAGES = ("torch", "transformers", "tokenizers", "scikit-learn", "numpy", "pandas")


def training_rows(
    rows: pd.DataFrame, split_file: Path, run: Run, max_rows: int | None
) -> pd.DataFrame:
    """The split's rows, under a method's own lower cap if it has one."""
    chosen = rows[rows["row_id"].isin(read_parquet(split_file)["row_id"])]
    return capped(chosen, max_rows, variant=run.variant, seed=run.seed)


@dataclass(frozen=True, kw_only=True)
class RunInputs:
    folder: Path
    rows_file: Path
    split_file: Path
    models: Mapping[str, Path]
    method: dict[str, Any]
    settings: Training
    version: str
    recipes: Mapping[str, Any] = field(default_factory=dict)
    """Those whose version is not 1."""
    scoring: Mapping[str, Any] = field(default_factory=dict)
    downloads: Path = Path()
    threads: int = 1
    gpu_requested: bool = False

    @cached_property
    def run(self) -> Run:
        return Run.of_folder(self.folder)

    @cached_property
    def rows(self) -> pd.DataFrame:
        return read_parquet(self.rows_file)

    @cached_property
    def labels(self) -> list[str]:
        return list(read_facts(self.rows_file)["labels"])

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that the result depends on."""
        sources = {role: read_json(path / "source.json") for role, path in self.models.items()}
        used = self.settings.model_dump(include=set(load_method(self.method).train_keys))
        return {
            **self.run._asdict(),
            "settings": {"method": self.method, "train": used, **self.scoring},
            "data_sha256": file_sha256(self.rows_file),
            "split_sha256": file_sha256(self.split_file),
            "pretrained": sources.pop("pretrained", None),
            "helper_models": sources,
            "recipes": self.recipes,
            "code_sha256": json_sha256(self.recipes),
        }

    def context(self) -> Context:
        return Context(
            labels=self.labels,
            positive=positive_class(Columned(**self.scoring), self.labels),
            seed=derive_seed(self.run.seed, self.run.variant),
            run_seed=self.run.seed,
            variant=self.run.variant,
            study_texts=self.rows["text"],
            downloads=self.downloads,
            models=self.models,
            threads=self.threads,
            gpu_requested=self.gpu_requested,
        )

    def weighted_rows(
        self, candidate: Candidate, context: Context
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Training and validation rows, each with its `class` index and `weight`.

        A class's weight is 1 / its prior in training (Attanasio et al., appendix B). Validation
        rows get the same, so that both losses measure one thing.
        """
        chosen = training_rows(self.rows, self.split_file, self.run, self.settings.max_rows)
        training = candidate.method.prepare(chosen.assign(weight=1.0), context)
        context.notes["training_rows"] = len(training)
        weights = np.ones(len(self.labels))
        if candidate.settings.class_weights == "balanced":
            counts = training["label"].value_counts().reindex(self.labels, fill_value=1)
            weights = len(training) / counts.to_numpy()
        return self._with_classes(training, weights), self.validation(weights)

    def validation(self, weights: Any) -> pd.DataFrame:
        rows = self.rows[self.rows["split"] == "validation"]
        return self._with_classes(rows.assign(weight=1.0), weights)

    def _with_classes(self, rows: pd.DataFrame, weights: Any) -> pd.DataFrame:
        classes = pd.Index(self.labels).get_indexer(pd.Index(rows["label"]))
        return rows.assign(weight=rows["weight"] * weights[classes], **{"class": classes})

    def fit_and_record(self, fit: Callable[[Candidate], Fitted], target: str) -> None:
        """Write the classifier as the folder `target`, history.parquet and provenance.json.

        Until all three are complete, those of an earlier run stay.
        """
        finished_points = self.folder / "resume-grid"
        outputs = (self.folder / name for name in (target, "history.parquet", "provenance.json"))
        with atomic_together(*outputs) as (classifier, history_file, provenance_file):
            history, facts = search(
                load_method(self.method).candidates(self.settings),
                fit,
                validation=self.validation(np.ones(len(self.labels))),
                target=classifier,
                scratch=finished_points,
                fingerprint=json_sha256(self.identity),
            )
            write_parquet(pd.DataFrame(history), history_file)
            provenance = {
                **self.identity,
                "synthetic_data": read_facts(self.rows_file)["synthetic"],
                **facts,
                "training_seconds": sum(point["seconds"] for point in facts.get("grid", history)),
                "versions": {"biastrace": self.version, **dict(_versions())},
                "threads": self.threads,
                "host": os.environ.get("SLURMD_NODENAME", platform.node()),
            }
            write_json(provenance, provenance_file)
        remove(finished_points)


def _versions() -> Iterator[tuple[str, str]]:
    yield "python", platform.python_version()
    for name in _RECORDED_PACKAGES:
        # The environment of table jobs has no torch.
        for found in importlib.metadata.distributions(name=name):
            yield name, found.version
            break
