"""Which steps share a job on a cluster. Each still has its own key, record and log."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from biastrace.core.runs import Run
from biastrace.workflow.plan import Plan
from biastrace.workflow.steps import STEPS, Task

Bundling = Literal["none", "training", "all"]
_OF_PREDICTIONS = ("metrics", "compare", "records")
_SUMMARIES = (*_OF_PREDICTIONS, "table", "verdicts")


class Bundle(NamedTuple):
    leader: Task
    """Snakemake knows the job by this task, and the profile places it by this task's rule."""
    chains: Sequence[Sequence[Task]]
    """Each runs in order, and none depends on another."""
    at_once: int = 1

    @property
    def tasks(self) -> list[Task]:
        return [task for chain in self.chains for task in chain]


def bundles_of(plan: Plan, pending: Sequence[Task], bundling: Bundling) -> Iterator[Bundle]:
    """`pending` has each task after those that write its inputs."""
    if bundling == "none":
        return
    study = plan.study
    chains: dict[Run, list[Task]] = defaultdict(list)
    for task in pending:
        if task.run and (bundling == "all" or task.makes_run):
            chains[task.run._replace(method=study.lineage(task.run.method)[-1])].append(task)
    alike = defaultdict(list)
    for run, chain in chains.items():
        alike[run.model, chain[0].rule].append(chain)
    for found in alike.values():
        for start in range(0, len(found), study.runs_per_job):
            some = found[start : start + study.runs_per_job]
            yield Bundle(some[0][0], some, min(len(some), study.runs_per_gpu))

    summaries = [task for task in pending if _is_light_summary(plan, task)]
    parts = [summaries]
    # A failed comparison of dumps must not cost the tables that do not read it.
    if any(task.rule == "summarise" and task not in summaries for task in pending):
        first = [task for task in summaries if task.rule in _OF_PREDICTIONS]
        parts = [first, [task for task in summaries if task.rule not in _OF_PREDICTIONS]]
    for part in parts:
        if queued := [task for task in part if STEPS[task.rule].queues]:
            yield Bundle(queued[-1], [part])


def _is_light_summary(plan: Plan, task: Task) -> bool:
    """Comparing dumps is heavy, so each model and method keeps its own job for that."""
    if task.rule == "summarise":
        return plan.analyses[task.about["analysis"]].measure is not None
    return task.rule in _SUMMARIES


def queued_jobs(plan: Plan, tasks: Sequence[Task]) -> dict[str, int]:
    """How many jobs these tasks make on a cluster, as the shipped profile places them."""
    leaders = {task: task for task in tasks}
    for bundle in bundles_of(plan, tasks, "all"):
        leaders |= dict.fromkeys(bundle.tasks, bundle.leader)
    steps = [STEPS[leader.rule] for leader in set(leaders.values())]
    needs_gpu = Counter(step.kind == "model" for step in steps if step.queues)
    return {"gpu": needs_gpu[True], "cpu": needs_gpu[False]}
