"""What happens on the machine that starts a study, before its first job and after a failure."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from biastrace.checking import check_data
from biastrace.errors import UserError
from biastrace.files import remove
from biastrace.inference.dump_format import dump_bytes
from biastrace.models.families import Shape
from biastrace.models.pretrained import find_model, read_shape
from biastrace.workflow.job import ERROR_PREFIX
from biastrace.workflow.plan import DUMPS, Plan

_SUMMARIES = ("tables", "figures", "report.html")


def preflight(plan: Plan, pending: Collection[str]) -> Iterator[str]:
    """Fetch and check what the `pending` outputs need, and yield notes for the user."""
    if any(path.startswith((f"{plan.root}/data/", f"{plan.root}/splits/")) for path in pending):
        yield from check_data(plan.study).warnings()
    shapes = {model: _shape(plan, model, pending) for model in {run.model for run in plan.runs}}
    for model, method in sorted({(run.model, run.method) for run in plan.runs}):
        length, longest = plan.study.training_of(method).max_length, shapes[model].longest_text
        if length > longest:
            raise UserError(
                f"train.max_length is {length} for the method {method}, but the model {model} "
                f"reads at most {longest} tokens. Lower it."
            )
    dumps = [
        dump_bytes(shapes[run.model], [plan.study.training_of(run.method).max_length])
        for run in plan.dumped_runs
        if f"{plan.root}/{run.folder}/{DUMPS[0]}" in pending
    ]
    if dumps:
        size = sum(dumps) * plan.study.probe_rows
        yield f"The dumps of {len(dumps)} runs will take at most {size / 1e6:,.0f} MB of disk."


def _shape(plan: Plan, model: str, pending: Collection[str]) -> Shape:
    source, copy = plan.study.models[model], Path(plan.pretrained(model))
    fetched = copy.exists() and str(copy) not in pending
    return read_shape(copy if fetched else find_model(source), source.id)


def remove_outdated_summaries(plan: Plan, pending: Iterable[str]) -> None:
    """Were a run to fail, the last study's summaries would otherwise pass for this one's."""
    summaries = tuple(f"{plan.root}/{name}" for name in _SUMMARIES)
    for path in pending:
        if path.startswith(summaries):
            remove(Path(path))


def failure_messages(logs: Iterable[str], since: float) -> Iterator[str]:
    """Each distinct error that jobs have logged after the time `since`, with its first log."""
    first_log: dict[str, Path] = {}
    for log in map(Path, logs):
        if log.is_file() and log.stat().st_mtime >= since:
            _, found, message = log.read_text("utf-8", "replace").rpartition(ERROR_PREFIX)
            if found:
                first_log.setdefault(message.strip(), log)
    for message, log in first_log.items():
        yield f"{ERROR_PREFIX}{message}\n  in {log}"
