"""The work in each model job of a plan, read off its inputs once they exist."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from biastrace.core.parquet import read_facts
from biastrace.models.pretrained import read_shape
from biastrace.workflow.plan import Plan
from biastrace.workflow.resources import Work

_ROWS_OF_AN_UNREAD_FILE = 50_000


def model_work(plan: Plan, rule: str, wildcards: Mapping[str, str]) -> Work | None:
    """None while the data is not read or the model not fetched."""
    pretrained = Path(
        next(iter(plan.model_copies(wildcards["model"], wildcards["method"]).values()))
    )
    rows_file = Path(plan.root, "data/rows.parquet")
    if not (pretrained.exists() and rows_file.exists()):
        return None
    shape = read_shape(pretrained, wildcards["model"])
    rows = _facts(rows_file, rows_file.stat().st_mtime_ns)
    settings = plan.study.training_of(wildcards["method"])
    batch = 0
    if rule == "train":
        per_epoch = min(rows["train"], settings.max_rows or rows["train"]) + rows["validation"] // 3
        texts = 0
        for _, method, tried in plan.study.methods[wildcards["method"]].candidates(settings):
            texts += round(tried.epochs * per_epoch * method.relative_cost)
            at_once = min(tried.batch_size, tried.micro_batch_size or tried.batch_size)
            batch = max(batch, round(at_once * method.relative_cost**0.5))
    elif rule == "adopt":
        texts = rows["validation"]
    elif rule == "repair":
        repair, chosen_on = plan.study.repairs[wildcards["method"]], rows["validation"]
        if repair.select_on:
            chosen_on += repair.select_on.max_rows or _ROWS_OF_AN_UNREAD_FILE
        texts = (2 + repair.passes(shape)) * chosen_on + repair.training_texts(rows["train"])
    elif rule == "fit_encoder_classifier":
        points = len(plan.study.methods[wildcards["method"]].candidates(settings))
        texts = 3 * points * (rows["train"] + rows["validation"])
    elif rule in ("predict", "predict_encoder_classifier"):
        texts = rows["validation"] + rows["test"]
    elif "set" in wildcards:
        set_file = Path(plan.root, "data/test_sets", f"{wildcards['set']}.parquet")
        if not set_file.exists():
            return None
        texts = _facts(set_file, set_file.stat().st_mtime_ns)["test"]
    elif rule == "measure":
        analysis = plan.analyses[wildcards["analysis"]]
        count = analysis.texts_measured
        texts = (
            count(shape, rows, plan.study.settings_of(wildcards["analysis"]))
            if count
            else rows["test"]
        )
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
