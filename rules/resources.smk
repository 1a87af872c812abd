"""What jobs ask a scheduler for. Where they run is set in slurm/config.yaml."""

import warnings
from functools import cache

from biastrace.workflow import resources as estimate
from biastrace.workflow.steps import STEPS
from biastrace.workflow.workload import model_work

# Snakemake's own default resources cause this while it plans; it is harmless.
warnings.filterwarnings("ignore", "coroutine .*_predicated_size_files.* was never awaited")


def task_of(rule, wildcards):
    return schedule.tasks[STEPS[rule].name.format(**dict(wildcards.items()))]


@cache
def books_gpu(rule):
    """One resource cannot see another, so this is read in the profile. Without one, it does."""
    folder = os.environ.get("BIASTRACE_PROFILE") or os.environ.get("SNAKEMAKE_PROFILE", "slurm")
    file = Path(folder, "config.yaml")
    if not file.is_file():
        return True
    profile = yaml.safe_load(file.read_bytes()) or {}
    booked = profile.get("set-resources")
    return not isinstance(booked, dict) or estimate.books_gpu(booked.get(rule, {}))


def threads_of(rule):
    def threads(wildcards):
        work = STEPS[rule].kind == "model" and model_work(plan, task_of(rule, wildcards))
        return work.threads if work else 1

    return threads


def model_resources(rule):
    """Snakemake asks again once a job's inputs exist, so the early answers are placeholders."""

    def mem_mb(wildcards, attempt):
        work = model_work(plan, task_of(rule, wildcards))
        return work.memory_mb(attempt) if work else 4000

    def runtime(wildcards, threads, attempt):
        work = model_work(plan, task_of(rule, wildcards))
        return work.minutes(attempt, gpu=books_gpu(rule), threads=threads) if work else 60

    # `biastrace run` limits this one on a machine without a scheduler.
    return {"mem_mb": mem_mb, "runtime": runtime, "local_gpus": 1}


def table_resources(rule):
    def sizes_mb(wildcards):
        task = task_of(rule, wildcards)
        files = [plan.root / path for path in task.reads]
        if STEPS[rule].kind == "raw_data":
            test_set = plan.study.test_sets.get(task.about.get("set"))
            sources = test_set.path if test_set else plan.study.data.files
            files += [Path(one.path) for one in sources if one.path]
            files += plan.study.downloads.glob("*")
        return estimate.sizes_mb(files)

    def mem_mb(wildcards, attempt):
        if STEPS[rule].kind == "streaming":
            return estimate.streaming_memory_mb(sizes_mb(wildcards), attempt)
        return estimate.table_memory_mb(sum(sizes_mb(wildcards).values()), attempt)

    def runtime(wildcards, attempt):
        return estimate.table_minutes(sum(sizes_mb(wildcards).values()), attempt)

    return {"mem_mb": mem_mb, "runtime": runtime}


def resources_of(rule):
    kinds = {"local": lambda rule: {}, "model": model_resources}
    return kinds.get(STEPS[rule].kind, table_resources)(rule)
