"""Checks of repairs and of the user's own classifiers against the data, for `run` and `check`."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from biastrace.core.errors import about
from biastrace.data.labels import positive_class
from biastrace.methods.as_is import AsIs, model_labels
from biastrace.methods.base import Context
from biastrace.methods.repair.selection import Selection
from biastrace.study.checking import DataCheck
from biastrace.study.schema import Study


def check_repairs(study: Study, data: DataCheck) -> None:
    """Each repair has rows that give a gap, and results are reported on none of them."""
    rows, labels = data.rows.table, data.rows.facts["labels"]
    positive = positive_class(study.data, labels)
    context = Context(labels=labels, positive=positive, downloads=study.downloads)
    for name, repair in study.repairs.items():
        reported = {f"the test set {key}": one.table for key, one in data.test_sets.items()}
        reported["the test split"] = rows[rows["split"] == "test"]
        with about(f"methods.{name}"):
            Selection.of(repair, rows, context).require_unreported(reported)


def match_labels(study: Study, folders: Mapping[str, Path], labels: list[str]) -> Iterator[str]:
    """`folders` hold the models' config.json, by key. A method that lacks one is passed over."""
    for name, method in study.methods.items():
        if not isinstance(method, AsIs):
            continue
        keys = {model: study.models[model].key for model in study.models_of(name)}
        if not folders.keys() >= set(keys.values()):
            continue
        used = {model: folders[key] for model, key in keys.items()}
        with about(f"methods.{name}"):
            method.check_label_map(used.values())
        for model, folder in used.items():
            with about(f"methods.{name} with the model {model}"):
                method.check_config(folder)
                names = model_labels(folder)
                pairs = zip(names, method.classes_of(names, labels), strict=True)
            if renamed := [f"{old!r} as {new!r}" for old, new in pairs if old != new]:
                yield f"methods.{name} reads the labels of {model} so: {', '.join(renamed)}."
