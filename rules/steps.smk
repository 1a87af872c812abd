"""A rule for each step in biastrace.workflow.steps, and two that let a result be a target."""

import json
import re

from biastrace.workflow.shipped import WORKFLOW

# Through the environment, so that the rules are the same wherever biastrace is installed.
os.environ.update(
    BIASTRACE_PYTHON=sys.executable,
    BIASTRACE_CONDA=os.environ.get("CONDA_PREFIX", ""),
    BIASTRACE_LAUNCH=str(WORKFLOW / "scripts/launch.py"),
)
# `exec` lets SIGTERM reach the script; stdin has no limit on length and needs no quoting.
JOB = """python=$BIASTRACE_PYTHON
[ "${{CONDA_PREFIX-}}" = "$BIASTRACE_CONDA" ] || python=python
exec "$python" -P "$BIASTRACE_LAUNCH" {log:q} <<'JOB'
{params.call}
JOB"""


def inputs_of(rule):
    return lambda wildcards: schedule.inputs(task_of(rule, wildcards))


def call_of(rule):
    def call(wildcards, output, threads, resources):
        task, gpu = task_of(rule, wildcards), estimate.books_gpu(dict(resources.items()))
        return json.dumps(schedule.call(task, threads=threads, gpu_requested=gpu))

    return call


def wildcard_constraints_of(step):
    return dict.fromkeys(re.findall(r"{(\w+)}", step.name), "[^/]+")


for step_name, step in STEPS.items():

    rule:
        name:
            step_name
        localrule: step.kind == "local"
        wildcard_constraints:
            **wildcard_constraints_of(step),
        input:
            inputs_of(step_name),
        output:
            touch(f"{schedule.flags}/{step_name}/{step.name}.done"),
        params:
            call=call_of(step_name),
        log:
            f"{ROOT}/logs/{step.name}.log",
        threads: threads_of(step_name)
        resources:
            **resources_of(step_name),
        conda:
            "../envs/model.yaml" if step.kind == "model" else "../envs/tables.yaml"
        shell:
            JOB


def maker_of(wildcards):
    """Snakemake would be content with an outdated file, but for an input that is newer."""
    if wildcards.path not in schedule.writers:
        raise ValueError(f"This study makes no {ROOT}/{wildcards.path}.")
    task, planned = schedule.writers[wildcards.path], f"{schedule.flags}/planned"
    return [schedule.flag(task), ancient(planned) if schedule.is_done(task) else planned]


rule result_file:
    """`update` keeps Snakemake from deleting the result, which the job before has just written."""
    localrule: True
    wildcard_constraints:
        path=r"report\.html|(data|splits|runs|tables)/.+\.(parquet|csv|json|md|tex)",
    input:
        maker_of,
    output:
        update(f"{ROOT}/{{path}}"),
    log:
        f"{schedule.flags}/{{path}}.log",
    conda:
        "../envs/tables.yaml"
    shell:
        "true"


use rule result_file as result_folder with:
    wildcard_constraints:
        path=r"figures|(parts|pretrained)/.+|runs/.+/(checkpoint|classifier)",
    output:
        update(directory(f"{ROOT}/{{path}}")),


rule lock:
    """Runs whenever a target has work to do, since its input is always the newer."""
    localrule: True
    input:
        f"{schedule.flags}/planned",
    output:
        touch(schedule.lock),
    log:
        f"{schedule.lock}.log",
    conda:
        "../envs/tables.yaml"
    shell:
        "true"
