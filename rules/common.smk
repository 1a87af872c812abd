"""Loads the study, and connects rules to scripts."""

import json
import os
import re
import sys
import time
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from snakemake.utils import update_config

from biastrace.core.errors import UserError
from biastrace.settings.base import NAME_PATTERN
from biastrace.study.loading import parse_study, read_study_file
from biastrace.workflow.code_hash import PACKAGE
from biastrace.workflow.history import remember_finish, remember_start, require_records_for_changes
from biastrace.workflow.job import ERROR_PREFIX
from biastrace.workflow.plan import Plan
from biastrace.workflow.preflight import (
    failure_messages,
    preflight,
    remove_outdated_summaries,
)
from biastrace.workflow.resources import books_gpu

HOME = Path(str(workflow.basedir))
STARTED = time.time()
VERSION = version("biastrace")


@contextmanager
def one_message():
    try:
        yield
    except UserError as error:
        sys.exit(f"{ERROR_PREFIX}{error}")


def load_plan():
    if not workflow.is_main_process:
        return Plan.thaw(config, HOME / "scripts")
    # No `configfile:` directive, because that would merge config.yaml into every other study.
    files = workflow.overwrite_configfiles or [HOME / "config.yaml"]
    # Nor Snakemake's `config`, whose YAML reader turns a label `no` into False.
    content = {}
    for layer in [*(read_study_file(Path(file)) for file in files), workflow.config_settings.config]:
        update_config(content, layer)
    study = parse_study(content, ", ".join(os.path.relpath(file) for file in files))
    loaded = Plan(study, HOME / "scripts")
    # The workflow learns its own options only after this file is read.
    if not {"--forceall", "-F"} & set(sys.argv):
        require_records_for_changes(loaded)
    return loaded


with one_message():
    plan = load_plan()

ROOT = plan.root
ROWS = f"{ROOT}/data/rows.parquet"
RUN_NAME = "{model}/{variant}/{method}/seed{seed}"
RUN = f"{ROOT}/runs/{RUN_NAME}"
LOGS = f"{ROOT}/logs"
BENCHMARKS = f"{ROOT}/benchmarks"

# Through the environment, so that moving the installation reruns nothing.
in_conda = "conda" in {method.name.lower() for method in workflow.deployment_settings.deployment_method}
os.environ.update(
    BIASTRACE_PYTHON="python" if in_conda else sys.executable,
    BIASTRACE_LAUNCH=str(plan.scripts / "launch.py"),
)
# `exec` lets SIGTERM reach the script; stdin has no limit on length and needs no quoting.
# Give `spec` as a function, or Snakemake takes a `{word}` in the study for a wildcard.
JOB = """exec "$BIASTRACE_PYTHON" -P "$BIASTRACE_LAUNCH" {log:q} <<'JOB'
{params.spec}
{params.call}
JOB"""


def call(wildcards, input, output, threads, resources):
    """What a job needs to know besides its spec. Snakemake reruns nothing for a change here."""

    def named(files):
        return {
            name: [str(paths)] if isinstance(paths, str) else list(map(str, paths))
            for name, paths in files.items()
        }

    return json.dumps(
        {
            "inputs": named(input),
            "outputs": named(output),
            "threads": threads,
            "gpu": books_gpu(dict(resources.items())),
            "model_job": "local_gpus" in resources.keys(),
            "downloads": str(plan.study.downloads),
            "package": str(PACKAGE),
            "version": VERSION,
        }
    )


def one_of(names):
    return "|".join(map(re.escape, names)) or "(?!)"


wildcard_constraints:
    model=NAME_PATTERN,
    variant="original|balanced|imbalanced",
    method=one_of(plan.study.methods),
    seed=r"\d+",
    set=one_of(plan.study.test_sets),


def start():
    pending = {str(file) for job in workflow.dag.needrun_jobs() for file in job.output}
    with one_message():
        for note in preflight(plan, pending):
            print(f"biastrace: {note}", file=sys.stderr)
    remove_outdated_summaries(plan, pending)
    remember_start(plan, from_scratch=ROWS in pending)
    # A cluster job reads the config files when it starts. Hand it a copy that cannot change.
    workflow.config_settings.configfiles = [plan.freeze()]


def announce_report():
    # After a partial target, a report on disk may be that of an earlier study.
    if any(job.name == "report_page" for job in workflow.dag.jobs):
        remember_finish(plan)
        print(f"biastrace: the report is {ROOT}/report.html", file=sys.stderr)


def repeat_errors():
    logs = [str(log) for job in workflow.dag.needrun_jobs() for log in job.log]
    for message in failure_messages(logs, STARTED):
        print(message, file=sys.stderr)
