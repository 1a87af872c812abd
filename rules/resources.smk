"""What jobs ask a scheduler for. Where they run is set in slurm/config.yaml."""

import warnings

from biastrace.workflow import resources as estimate
from biastrace.workflow.workload import model_work

# Snakemake's own default resources cause this while it plans; it is harmless.
warnings.filterwarnings("ignore", "coroutine .*_predicated_size_files.* was never awaited")

# Without a scheduler, start no more model jobs than the machine has GPUs.
if workflow.is_main_process:
    if gpus := estimate.local_gpu_count(os.environ.get("CUDA_VISIBLE_DEVICES")):
        if "local_gpus" not in workflow.global_resources:
            workflow.register_resource("local_gpus", gpus)


def model_threads(rule):
    def threads(wildcards):
        work = model_work(plan, rule, dict(wildcards.items()))
        return work.threads if work else 1

    return threads


def gpu_is_booked(rule, wildcards, **context):
    """One resource cannot see another, so evaluate what the profile set for the rule."""
    asked = workflow.get_rule(rule).resources
    context.update(rulename=rule, async_run=workflow.async_run)
    names = [name for name in ("gpu", "gres") if name in asked]
    return estimate.books_gpu({n: asked[n].evaluate(wildcards, **context).value for n in names})


def model_resources(rule):
    """Snakemake asks again once a job's inputs exist, so the early answers are placeholders."""

    def mem_mb(wildcards, attempt):
        work = model_work(plan, rule, dict(wildcards.items()))
        return work.memory_mb(attempt) if work else 4000

    def runtime(wildcards, input, threads, attempt):
        work = model_work(plan, rule, dict(wildcards.items()))
        if not work:
            return 60
        gpu = gpu_is_booked(rule, wildcards, input=input, attempt=attempt, threads=threads)
        return work.minutes(attempt, gpu=gpu, threads=threads)

    def local_gpus(wildcards):
        # A login node's own GPUs must not limit the cluster's jobs.
        return int(workflow.local_exec)

    return {"mem_mb": mem_mb, "runtime": runtime, "local_gpus": local_gpus}


def table_minutes(wildcards, input, attempt):
    return estimate.table_minutes(sum(estimate.sizes_mb(input).values()), attempt)


def whole_input_memory(wildcards, input, attempt):
    return estimate.table_memory_mb(sum(estimate.sizes_mb(input).values()), attempt)


def streaming_memory(wildcards, input, attempt):
    return estimate.streaming_memory_mb(estimate.sizes_mb(input), attempt)


def raw_data_memory(wildcards, attempt):
    sources = plan.study.test_sets[wildcards.set].path if wildcards else plan.study.data.files
    files = [*plan.local_files(sources), *map(str, plan.study.downloads.glob("*"))]
    return estimate.table_memory_mb(sum(estimate.sizes_mb(files).values()), attempt)
