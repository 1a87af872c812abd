"""The work in each model job of a plan, read off its inputs once they exist."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from biastrace.models.pretrained import read_shape
from biastrace.parquet import read_facts
from biastrace.workflow.plan import Plan
from biastrace.workflow.resources import Work


def model_work(plan: Plan, rule: str, wildcards: Mapping[str, str]) -> Work | None:
    """None while the data is not read or the model not fetched."""
    pretrained = Path(plan.pretrained(wildcards["model"]))
    rows_file = Path(plan.root, "data/rows.parquet")
    if not (pretrained.exists() and rows_file.exists()):
        return None
    shape = read_shape(pretrained, wildcards["model"])
    rows = _facts(rows_file, rows_file.stat().st_mtime_ns)
    settings = plan.study.training_of(wildcards["method"])
    batch = 0
    if rule == "train":
        per_epoch = min(rows["train"], settings.max_rows or rows["train"]) + rows["validation"] // 3
        texts = settings.epochs * per_epoch
        batch = min(settings.batch_size, settings.micro_batch_size or settings.batch_size)
    elif rule == "predict":
        texts = rows["validation"] + rows["test"]
    elif rule == "predict_test_set":
        set_file = Path(plan.root, "data/test_sets", f"{wildcards['set']}.parquet")
        if not set_file.exists():
            return None
        texts = _facts(set_file, set_file.stat().st_mtime_ns)["test"]
    elif rule == "measure":
        count = plan.analyses[wildcards["analysis"]].texts_measured
        settings_used = plan.measure_settings(wildcards["analysis"])
        texts = count(shape, rows, settings_used) if count else rows["test"]
    else:
        texts = plan.study.probe_rows
    return Work(
        shape=shape,
        max_length=settings.max_length,
        rows_held=sum(rows.values()),
        texts=texts,
        training_batch=batch,
    )


@cache
def _facts(path: Path, modified: int) -> dict[str, int]:
    """Rows by split. `modified` keeps the cache honest."""
    counts: dict[str, int] = read_facts(path)["splits"]
    return counts
