"""One study on a real SLURM, disturbed on the way, against an undisturbed local run."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import psutil
import pytest
import yaml

from support import REPOSITORY, write_study

pytestmark = pytest.mark.slurm

HERE = Path(__file__).parent
PROFILE = yaml.safe_load((REPOSITORY / "slurm/config.yaml").read_text())
BIASTRACE = [sys.executable, "-m", "biastrace"]
# Only ends a hang. Nothing is expected to come near it.
PATIENCE_SECONDS = 1200
# Two runs share a job. A node has two GPUs, so three jobs that start together need two nodes.
SEEDS, JOBS = 6, 3
RUNS = "runs/tiny/original/ear"


def study(model, *, alpha=0.01, epochs=2):
    return {
        "name": "sweep",
        "data": {"synthetic": {"rows": 400}, "label": "occupation", "group": "gender"},
        "models": {"tiny": str(model)},
        "methods": {"ear": {"kind": "ear", "alpha": alpha}},
        "seeds": SEEDS,
        "train": {"epochs": epochs, "learning_rate": 0.003, "max_length": 32},
        "runs_per_job": 2,
        "runs_per_gpu": 2,
        "keep_checkpoints": "first_seed",
        "analyses": ["layers", "ablation"],
        "ablation_rows": 16,
        "probe_rows": 16,
        "dump_seeds": 2,
    }


@dataclass(frozen=True)
class SlurmJob:
    id: int
    rule: str
    comment: str
    state: str
    partition: str
    node: str
    gpus: int
    memory_mb: int
    minutes: int

    @classmethod
    def parse(cls, line):
        """From a line of `scontrol --oneliner show job`."""
        fields = dict(re.findall(r"(\w+)=(\S*)", line))
        booked = dict(item.split("=") for item in fields["TRES"].split(","))
        gpus = re.search(r"gpu:(?:a100-80gb:)?(\d+)", fields.get("TresPerJob", ""))
        hours, minutes, _ = map(int, fields["TimeLimit"].split(":"))
        return cls(
            id=int(fields["JobId"]),
            rule=fields["Comment"].removeprefix("rule_").partition("_wildcards_")[0],
            comment=fields["Comment"],
            state=fields["JobState"],
            partition=fields["Partition"],
            node=fields["NodeList"],
            gpus=int(gpus[1]) if gpus else 0,
            memory_mb=int(float(booked["mem"][:-1]) * {"M": 1, "G": 1024}[booked["mem"][-1]]),
            minutes=60 * hours + minutes,
        )


class Cluster:
    def __init__(self, state):
        self.state = Path(state)
        self.script = ["env", f"SLURM_TEST_DIR={state}", str(HERE / "cluster.sh")]

    def call(self, *arguments):
        done = subprocess.run([*self.script, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def set_gpu_partition(self, state):
        """A partition that is down takes jobs, but starts none."""
        self.call("run", "scontrol", "update", "PartitionName=gpu", f"State={state}")

    def queued_for_gpus(self):
        return len(self.call("run", "squeue", "-h", "-p", "gpu", "-t", "PENDING").splitlines())

    def task_of(self, job):
        """The one process that `proctrack/cgroup` sends SIGTERM to."""
        first = int((self.state / "init.pid").read_text().split()[0])
        for process in psutil.Process(first).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if f"[{job}.0]" in " ".join(process.cmdline()):
                    return process.children()[0]
        raise LookupError(f"Job {job} has no step.")

    def jobs(self):
        lines = self.call("run", "scontrol", "--oneliner", "show", "job").splitlines()
        return sorted(map(SlurmJob.parse, lines), key=lambda job: job.id)


@contextmanager
def running_cluster():
    # Not under pytest's folders, whose paths can be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="slurm-") as state:
        cluster = Cluster(state)
        try:
            cluster.call("start")
            yield cluster
        finally:
            cluster.call("stop")


@dataclass(frozen=True)
class Background:
    process: subprocess.Popen
    log: Path

    def tail(self):
        return self.log.read_text()[-6000:]

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert self.process.poll() is None, self.tail()
            assert time.monotonic() < deadline, self.tail()
            time.sleep(0.3)

    def finish(self):
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(PATIENCE_SECONDS)
        assert self.process.returncode == 0, self.tail()


@contextmanager
def background(command, folder, env=None):
    log = folder / "biastrace.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        yield Background(process, log)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@dataclass(frozen=True)
class Outcome:
    on_cluster: Path
    local: Path
    jobs: list[SlurmJob]
    cancelled: int
    terminated: int

    def provenance(self, seed, *, local=False):
        root = self.local if local else self.on_cluster
        return json.loads((root / RUNS / f"seed{seed}/provenance.json").read_text())


@pytest.fixture(scope="module")
def outcome(tmp_path_factory, tiny_bert):
    login, laptop = tmp_path_factory.mktemp("login"), tmp_path_factory.mktemp("laptop")
    for folder in (login, laptop):
        write_study(folder, study(tiny_bert))
    profile = (REPOSITORY / "slurm/config.yaml").read_text()
    (login / "slurm").mkdir()
    (login / "slurm/config.yaml").write_text(profile.replace("# gpu_model: ", "gpu_model: "))
    cancelled, terminated = login / "seed0", login / "seed2"
    env = {
        "BIASTRACE_ALLOW_CPU": "1",
        "BIASTRACE_SAVE_SECONDS": "0",
        "PAUSED_RUNS": "seed0 seed2",
        "PAUSE_MARKERS": str(login),
        "PYTHONPATH": os.pathsep.join(
            filter(None, [str(HERE / "pause"), os.environ.get("PYTHONPATH")])
        ),
    }
    run = [*BIASTRACE, "run", "study.yaml"]
    submit = [*run, "--profile", "slurm", "--slurm-init-seconds-before-status-checks", "2"]
    # Equal weights are promised on a CPU only.
    no_gpu = {"CUDA_VISIBLE_DEVICES": ""}

    with (
        background([*run, "tables_only", "--cores", "1"], laptop, no_gpu) as local,
        running_cluster() as cluster,
    ):
        cluster.set_gpu_partition("DOWN")
        with background([*cluster.script, "run", *submit], login, env) as sweep:
            sweep.wait_until(lambda: cluster.queued_for_gpus() == JOBS)
            write_study(login, study(tiny_bert, alpha=0.5, epochs=1))
            cluster.set_gpu_partition("UP")

            sweep.wait_until(lambda: cancelled.exists() and terminated.exists())
            cluster.call("run", "scancel", cancelled.read_text())
            cluster.task_of(terminated.read_text()).terminate()
            sweep.finish()
        local.finish()
        folders = (folder / "results/sweep" for folder in (login, laptop))
        stopped = (int(marker.read_text()) for marker in (cancelled, terminated))
        return Outcome(*folders, cluster.jobs(), *stopped)


def test_the_study_reaches_its_report(outcome):
    assert (outcome.on_cluster / "report.html").stat().st_size > 0
    unfinished = {job.id for job in outcome.jobs if job.state != "COMPLETED"}
    assert unfinished == {outcome.cancelled, outcome.terminated}


def test_model_jobs_get_one_gpu_each_on_several_nodes(outcome):
    jobs = [job for job in outcome.jobs if job.rule in PROFILE["set-resources"]]
    assert [job.rule for job in jobs] == ["train"] * (JOBS + 2)
    assert {(job.partition, job.gpus) for job in jobs} == {("gpu", 1)}
    assert {job.node for job in jobs if job.rule == "train"} == {"node2", "node3"}


def test_table_jobs_go_to_the_cpu_partition_and_trivial_ones_stay_on_the_login_node(outcome):
    jobs = [job for job in outcome.jobs if job.rule not in PROFILE["set-resources"]]
    assert {(job.partition, job.gpus) for job in jobs} == {("cpu", 0)}
    assert len(jobs) == 3
    assert {"summarise", "verdicts"} < {job.rule for job in jobs}


def test_a_cancelled_job_is_retried_with_more_memory_and_time(outcome):
    (first,) = (job for job in outcome.jobs if job.id == outcome.cancelled)
    (retry,) = (job for job in outcome.jobs if job.comment == first.comment and job != first)
    assert (first.rule, first.state, retry.state) == ("train", "CANCELLED", "COMPLETED")
    assert retry.memory_mb > first.memory_mb
    assert retry.minutes > first.minutes


def test_the_stopped_runs_resume(outcome):
    resumed = [outcome.provenance(seed)["resumed_at_steps"] for seed in range(SEEDS)]
    assert [len(resumed[seed]) for seed in (0, 2, 4, 5)] == [1, 1, 0, 0]
    assert resumed[0][0] > 0
    assert not list(outcome.on_cluster.rglob("resume.pt"))


def test_editing_the_study_while_jobs_are_queued_changes_no_run(outcome):
    for seed in range(SEEDS):
        settings = outcome.provenance(seed)["settings"]
        assert (settings["method"]["alpha"], settings["train"]["epochs"]) == (0.01, 2)
        assert settings == outcome.provenance(seed, local=True)["settings"]


def test_weights_equal_those_of_a_local_run(outcome):
    for seed in range(SEEDS):
        record, weights = f"{RUNS}/seed{seed}/keys/train.json", f"{RUNS}/seed{seed}/checkpoint"
        roots = outcome.on_cluster, outcome.local
        ours, theirs = (json.loads((root / record).read_text())["contents"] for root in roots)
        assert ours[weights] == theirs[weights]
        assert [(root / weights).exists() for root in roots] == [seed == 0] * 2


def test_tables_equal_those_of_a_local_run(outcome):
    def tables(root):
        return {file.stem: pd.read_parquet(file) for file in root.glob("tables/*.parquet")}

    on_cluster, local = tables(outcome.on_cluster), tables(outcome.local)
    assert on_cluster.keys() == local.keys()
    assert len(local["metrics"]) > 0
    for side in (on_cluster, local):
        # The other columns of `cost` are wall-clock times.
        side["cost"] = side["cost"][["model", "method", "runs"]]
    for name, table in local.items():
        pd.testing.assert_frame_equal(on_cluster[name], table, check_exact=True, obj=name)
