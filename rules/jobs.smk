"""Connects rules to the schedule and to the launcher."""

import json
import re

from biastrace.workflow.shipped import WORKFLOW

# Through the environment, so that the rules are the same wherever biastrace is installed.
os.environ.update(
    BIASTRACE_PYTHON=sys.executable,
    BIASTRACE_CONDA=os.environ.get("CONDA_PREFIX", ""),
    BIASTRACE_OUTER_CONTAINER=os.environ.get("APPTAINER_CONTAINER", ""),
    BIASTRACE_LAUNCH=str(WORKFLOW / "scripts/launch.py"),
)
# `exec` lets SIGTERM reach the script; stdin has no limit on length and needs no quoting.
JOB = """python=$BIASTRACE_PYTHON
[ "${{CONDA_PREFIX-}}" = "$BIASTRACE_CONDA" ] || python=python
[ "${{APPTAINER_CONTAINER-}}" = "$BIASTRACE_OUTER_CONTAINER" ] || python=python
exec "$python" -P "$BIASTRACE_LAUNCH" {log:q} <<'JOB'
{params.call}
JOB"""


def inputs_of(rule):
    return lambda wildcards: schedule.inputs(task_of(rule, wildcards))


def call_of(rule):
    def call(wildcards, output, threads, resources):
        task, gpu = task_of(rule, wildcards), estimate.books_gpu(dict(resources.items()))
        if output[0] != schedule.flag(task):
            raise ValueError("biastrace cannot run under a `prefix`. Set the study's `output`.")
        return json.dumps(schedule.job(task, threads=threads, gpu_requested=gpu))

    return call


def wildcard_constraints_of(step):
    return dict.fromkeys(re.findall(r"{(\w+)}", step.name), "[^/]+")


def maker_of(wildcards):
    """Snakemake would be content with an outdated file, but for an input that is newer."""
    if wildcards.path not in schedule.writers:
        raise ValueError(f"This study makes no {ROOT}/{wildcards.path}.")
    task, planned = schedule.writers[wildcards.path], f"{schedule.flags}/planned"
    return [schedule.flag(task), ancient(planned) if schedule.is_done(task) else planned]
