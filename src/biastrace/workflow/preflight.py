"""What happens on the machine that starts a study, before its first job and after a failure."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from biastrace.core.errors import UserError, about
from biastrace.core.files import remove
from biastrace.models.dump_format import dump_bytes
from biastrace.models.pretrained import find_model, read_shape
from biastrace.settings.sources import ModelSource
from biastrace.study.checking import check_data
from biastrace.study.untrained_checks import check_repairs, match_labels
from biastrace.workflow.job import ERROR_PREFIX
from biastrace.workflow.plan import DUMPS, Plan

_TABLE_SUFFIXES = (".parquet", ".csv", ".md", ".tex")


def preflight(plan: Plan, pending: Collection[str]) -> Iterator[str]:
    """Fetch and check what the `pending` outputs need, and yield notes for the user."""
    labels: list[str] = []
    new_data = (f"{plan.root}/data/", f"{plan.root}/splits/", f"{plan.root}/parts/selection_bias")
    if any(path.startswith(new_data) or path.endswith("provenance.json") for path in pending):
        data = check_data(plan.study)
        check_repairs(plan.study, data)
        labels = data.rows.facts["labels"]
        yield from data.warnings()
    folders = {
        key: _model_folder(plan, source, pending) for key, source in plan.pretrained_models.items()
    }
    shapes = {key: read_shape(folders[key], one.id) for key, one in plan.pretrained_models.items()}
    for model, method in dict.fromkeys((run.model, run.method) for run in plan.runs):
        sources, length = (
            plan.model_sources(model, method),
            plan.study.training_of(method).max_length,
        )
        for source in sources.values():
            if length > shapes[source.key].longest_text:
                raise UserError(
                    f"train.max_length is {length} for the method {method}, but the model "
                    f"{source.id} reads at most {shapes[source.key].longest_text} tokens. Lower it."
                )
        with about(f"methods.{method} with the model {model}"):
            plan.study.methods[method].check_models(
                {role: folders[source.key] for role, source in sources.items()}
            )
    if labels:
        yield from match_labels(plan.study, folders, labels)
    dumps = [
        dump_bytes(
            shapes[plan.study.models[run.model].key],
            [plan.study.training_of(run.method).max_length],
        )
        for run in plan.dumped_runs
        if f"{plan.root}/{run.folder}/{DUMPS[0]}" in pending
    ]
    if dumps:
        size = sum(dumps) * plan.study.probe_rows
        yield f"The dumps of {len(dumps)} runs will take at most {size / 1e6:,.0f} MB of disk."


def _model_folder(plan: Plan, source: ModelSource, pending: Collection[str]) -> Path:
    copy = plan.copy_of(source)
    return Path(copy) if Path(copy).exists() and copy not in pending else find_model(source)


def remove_outdated_summaries(plan: Plan, pending: Collection[str]) -> None:
    """Were a run to fail, the last study's summaries would otherwise pass for this one's."""
    current = {Path(table).stem for table in plan.tables() if table not in pending}
    for file in Path(plan.root, "tables").glob("*.*"):
        if file.stem not in current and file.suffix in _TABLE_SUFFIXES:
            remove(file)
    sources = (f"{plan.root}/runs/", f"{plan.root}/tables/", f"{plan.root}/figures")
    if any(path.startswith(sources) for path in pending):
        remove(Path(plan.root, "figures"))
        remove(Path(plan.root, "report.html"))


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
