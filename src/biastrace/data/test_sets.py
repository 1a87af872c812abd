"""Further test sets, in the classes of the study's own data."""

from collections.abc import Sequence
from pathlib import Path

from biastrace.core.errors import UserError, listing
from biastrace.core.seeds import random_stream
from biastrace.data.labels import find_class, positive_class
from biastrace.data.rows import Rows, usable_rows
from biastrace.data.sampling import stratified_sample
from biastrace.data.sources import read_files, wanted_columns
from biastrace.settings.data import TestSet


def load_test_set(
    name: str, settings: TestSet, *, labels: Sequence[str], positive: str | None, downloads: Path
) -> Rows:
    """Its `positive` label becomes the study's positive class; else labels match by name."""
    key = f"test_sets.{name}"
    raw = read_files(settings.path, wanted_columns(settings), downloads)
    rows, dropped = usable_rows(raw, settings, key)
    set_labels = list(rows["label"].unique())
    set_positive = positive_class(settings, set_labels, key)
    if set_positive is None:
        classes = {label: find_class(label, labels, f"{key}.label") for label in set_labels}
    elif positive is None or len(labels) != 2:
        raise UserError(
            f"{key}.positive needs a study with two classes and `data.positive`. Otherwise, "
            f"use `label_map` to give this set the study's classes: {listing(labels)}."
        )
    elif len(set_labels) > 2:
        raise UserError(
            f"{key} has more than two labels ({listing(set_labels, 6)}). "
            "Say which are negative by merging them with `label_map`."
        )
    else:
        (negative,) = set(labels) - {positive}
        classes = {label: positive if label == set_positive else negative for label in set_labels}
    rows["label"] = rows["label"].map(classes)
    rng = random_stream(settings.seed, "sample")
    rows = stratified_sample(rows, settings.max_rows, ["label", "group"], rng)
    return Rows(rows.reset_index(drop=True), {"splits": {"test": len(rows)}, "dropped": dropped})
