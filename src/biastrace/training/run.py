"""One run, from rows and a pretrained model to a checkpoint with its records."""

import importlib.metadata
import os
import platform
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from biastrace.data.variants import capped
from biastrace.files import atomic, file_sha256, json_sha256, read_json, write_json
from biastrace.methods.base import load_method
from biastrace.models.classifier import Classifier
from biastrace.models.device import describe
from biastrace.parquet import read_facts, read_parquet, write_parquet
from biastrace.runs import Run
from biastrace.seeds import derive_seed
from biastrace.study.training import Training
from biastrace.training.examples import Examples, inverse_priors
from biastrace.training.loop import FineTuning
from biastrace.training.resume import ResumeStore

_RECORDED_PACKAGES = ("torch", "transformers", "tokenizers", "numpy", "pandas")


def train_run(
    folder: Path,
    *,
    rows_file: Path,
    split_file: Path,
    pretrained: Path,
    method: dict[str, Any],
    settings: Training,
    device: torch.device,
    code: str,
    version: str,
) -> None:
    """Write checkpoint/, history.parquet and provenance.json into a run's folder."""
    run = Run.of_folder(folder)
    rows, facts = read_parquet(rows_file), read_facts(rows_file)
    training = rows[rows["row_id"].isin(read_parquet(split_file)["row_id"])]
    training = capped(training, settings.max_rows, variant=run.variant, seed=run.seed)
    validation = rows[rows["split"] == "validation"]
    identity = {
        **run._asdict(),
        "settings": {"method": method, "train": settings.model_dump()},
        "data_sha256": file_sha256(rows_file),
        "split_sha256": file_sha256(split_file),
        "pretrained": read_json(pretrained / "source.json"),
        "code_sha256": code,
    }
    store = ResumeStore(folder / "resume.pt", json_sha256(identity))

    seed = derive_seed(run.seed, run.variant)
    torch.manual_seed(derive_seed(seed, "initialisation"))
    classifier = Classifier.load(
        pretrained,
        device=device,
        max_length=settings.max_length,
        precision=settings.precision,
        new_labels=facts["labels"],
    )
    training_examples, validation_examples = _examples(classifier, training, validation, settings)
    progress = FineTuning(
        classifier=classifier,
        method=load_method(method),
        settings=settings,
        training=training_examples,
        validation=validation_examples,
        seed=seed,
        store=store,
    ).run(title="/".join(map(str, run)))

    with atomic(folder / "checkpoint") as scratch:
        classifier.save(scratch)
    write_parquet(pd.DataFrame(progress.history), folder / "history.parquet")
    provenance = {
        **identity,
        "synthetic_data": facts["synthetic"],
        "training_rows": len(training),
        "kept_epoch": progress.kept_epoch,
        "resumed_at_steps": progress.resumed_at_steps,
        "versions": {
            "biastrace": version,
            "python": platform.python_version(),
            **{name: importlib.metadata.version(name) for name in _RECORDED_PACKAGES},
        },
        "device": describe(device),
        "precision": classifier.precision,
        "threads": torch.get_num_threads(),
        "host": os.environ.get("SLURMD_NODENAME", platform.node()),
    }
    write_json(provenance, folder / "provenance.json")
    store.path.unlink(missing_ok=True)


def _examples(
    classifier: Classifier, training: pd.DataFrame, validation: pd.DataFrame, settings: Training
) -> list[Examples]:
    """Validation rows get the training rows' class weights, so both losses measure one thing."""
    labels = pd.Index(classifier.labels)
    classes = [labels.get_indexer(pd.Index(rows["label"])) for rows in (training, validation)]
    weights = np.ones(len(labels))
    if settings.class_weights == "balanced":
        weights = inverse_priors(classes[0], len(labels))
    return [
        Examples(tokens=classifier.encode(rows["text"].tolist()), classes=own, weights=weights[own])
        for rows, own in zip((training, validation), classes, strict=True)
    ]
