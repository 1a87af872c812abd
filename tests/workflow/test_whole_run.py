"""One small study through the whole DAG: what it writes, and what each change reruns.

It runs from a copy of the project, so that tests can edit the library.
"""

import copy
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import f1_score

from biastrace.data.synthetic import invent_biographies
from support import REPOSITORY, biastrace, write_study

RUN = ["model", "variant", "method", "seed"]
RUNS = ["tiny/balanced/plain/seed0", "tiny/imbalanced/plain/seed0", "tiny/imbalanced/ear/seed0"]
SUMMARIES = {"metrics", "compare", "records", "verdicts", "summarise", "table", "figures", "report"}
HOSTILE_CLASS = "=<b>$x_1$</b>"


@dataclass
class Project:
    folder: Path
    study: dict

    @property
    def results(self):
        return self.folder / "out dir" / "small"

    @property
    def env(self):
        return {"PYTHONPATH": str(self.folder / "src")}

    def run(self, *options, check=True, **changes):
        study = write_study(self.folder, {**self.study, **changes})
        return biastrace("run", study, *options, cwd=self.folder, env=self.env, check=check)

    def planned(self, **changes):
        """The jobs that would run, named by their logs."""
        return set(re.findall(r"log: .*/logs/(.*)\.log", self.run("-n", **changes).stdout))

    def table(self, name):
        return pd.read_parquet(self.results / f"{name}.parquet")


@pytest.fixture(scope="module")
def project(tmp_path_factory, tiny_bert):
    folder = tmp_path_factory.mktemp("project")
    for name in ("src", "rules", "scripts", "envs", "profiles"):
        shutil.copytree(REPOSITORY / name, folder / name)
    for name in ("Snakefile", "config.yaml"):
        shutil.copy(REPOSITORY / name, folder)
    bios = invent_biographies(900, seed=1).replace({"occupation": {"teacher": HOSTILE_CLASS}})
    # Snakemake compares files over 1 MB by their time alone.
    bios.assign(unused="x" * 1200).to_csv(folder / "bios.csv", index=False)
    bios.tail(40).to_json(folder / "other.jsonl", orient="records", lines=True)
    study = {
        "name": "small",
        "output": "out dir",
        "data": {"path": "bios.csv", "label": "occupation", "group": "gender"},
        "variants": ["balanced", "imbalanced"],
        "models": {"tiny": str(tiny_bert)},
        "methods": {"plain": {"kind": "plain"}, "ear": {"kind": "ear", "variants": ["imbalanced"]}},
        "seeds": 1,
        "train": {"epochs": 2, "learning_rate": 0.003, "max_length": 32},
        "probe_rows": 16,
    }
    found = Project(folder, study)
    found.run("--cores", "2")
    return found


@contextmanager
def edited(path, old, new):
    before = path.read_text()
    assert old in before
    path.write_text(before.replace(old, new, 1))
    try:
        yield
    finally:
        path.write_text(before)


def rules(jobs):
    return {job.split("/")[0] for job in jobs}


def jobs_of(runs):
    names = ("train/{}", "predict/{}", "dump/{}", "measure/{}/ablation")
    return {name.format(run) for run in runs for name in names}


def without_summaries(jobs):
    assert {"metrics", "figures", "report"} <= jobs
    return {job for job in jobs if job.split("/")[0] not in SUMMARIES}


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("data/rows", "row_id text label group split"),
        ("data/probe", "row_id"),
        ("splits/balanced/seed0", "row_id"),
        (f"runs/{RUNS[0]}/history", "epoch train_loss validation_loss entropy seconds tokens"),
        (f"runs/{RUNS[0]}/predictions/validation", "row_id label group predicted probabilities"),
        (f"runs/{RUNS[0]}/hidden", "row_id layer"),
        (f"runs/{RUNS[0]}/attention", "row_id layer head"),
        ("tables/metrics", "RUN set metric value"),
        ("tables/classes", "RUN set label rows share ratio f1 tpr_gap fpr_gap eo"),
        ("tables/layers", "model method variant_a seed_a variant_b seed_b layer js svcca cka"),
        ("tables/ablation", "RUN head label f1 eo"),
        ("tables/amplitude", "RUN label share ratio amplitude"),
    ],
)
def test_outputs_have_their_columns_and_a_format_version(project, name, columns):
    expected = columns.replace("RUN", " ".join(RUN)).split()
    table = pq.read_table(project.results / f"{name}.parquet")
    assert table.column_names[: len(expected)] == expected
    assert table.num_rows > 0
    assert table.schema.metadata[b"biastrace.format_version"] == b"1"
    if name.startswith("tables/"):
        assert len(pd.read_csv(project.results / f"{name}.csv")) == table.num_rows


def test_each_runs_metrics_are_those_of_its_own_predictions(project):
    metrics = project.table("tables/metrics").query("set == 'test' and metric == 'f1_weighted'")
    assert metrics["value"].nunique() > 1
    for row in metrics.itertuples():
        found = project.table(f"runs/tiny/{row.variant}/{row.method}/seed0/predictions/test")
        expected = f1_score(found["label"], found["predicted"], average="weighted")
        assert row.value == pytest.approx(expected)


def test_a_run_records_its_origin_and_leaves_no_resume_state(project):
    folder = project.results / "runs" / RUNS[2]
    provenance = json.loads((folder / "provenance.json").read_text())
    assert provenance["settings"]["method"] == {"kind": "ear", "alpha": 0.01, "entropy": "softmax"}
    assert provenance["training_rows"] == len(project.table("splits/imbalanced/seed0"))
    assert not [*folder.glob("resume*"), *project.results.rglob("*.partial")]


def test_the_report_holds_every_figure_and_keeps_text_as_text(project):
    page = (project.results / "report.html").read_text()
    figures = project.results / "figures"
    names = {file.stem for file in figures.glob("*.png")}
    assert {"classes.plain", "layers.tiny.plain", "amplitude.plain"} <= names
    assert names == {file.stem for file in figures.glob("*.pdf")}
    assert page.count('src="data:image/png') == page.count("src=") == len(names)
    assert "&lt;b&gt;$x_1$" in page
    assert HOSTILE_CLASS not in page
    assert not any(text in page for text in project.table("data/rows")["text"])


def test_explain_shows_each_token(project):
    checkpoint = project.results / "runs" / RUNS[0] / "checkpoint"
    lines = biastrace("explain", checkpoint, "She marks homework", cwd=project.folder).stdout
    tokens = [line.split()[0] for line in lines.splitlines()[2:]]
    assert tokens == ["[CLS]", "she", "marks", "homework", "[SEP]"]


def test_plain_snakemake_agrees_and_takes_nothing_from_the_default_study(project):
    study = write_study(project.folder, project.study)
    done = subprocess.run(
        [sys.executable, "-m", "snakemake", "--cores", "2", "--configfile", study],
        cwd=project.folder,
        env={**os.environ, **project.env},
        capture_output=True,
        text=True,
    )
    assert "Nothing to be done" in done.stdout + done.stderr


def test_no_change_reruns_nothing(project):
    assert project.planned() == set()


def test_reordered_keys_written_defaults_and_touched_files_rerun_nothing(project):
    study = copy.deepcopy(project.study)
    study["train"] = {"warmup": 0.1, **dict(reversed(study["train"].items()))}
    study["methods"]["ear"] = {"alpha": 0.01, **study["methods"]["ear"]}
    study["data"]["split"] = {"test": 0.2, "train": 0.7, "validation": 0.1}
    path = write_study(project.folder, dict(reversed(study.items())))
    path.write_text("# a comment\n" + path.read_text())
    assert (project.folder / "bios.csv").stat().st_size > 2**20
    for name in ("bios.csv", "scripts/train.py", "src/biastrace/training/loop.py"):
        (project.folder / name).touch()
    done = biastrace("run", path, "-n", cwd=project.folder, env=project.env)
    assert "Nothing to be done" in done.stdout


def test_a_new_baseline_reruns_summaries_alone(project):
    methods = dict(reversed(project.study["methods"].items()))
    assert without_summaries(project.planned(methods=methods)) == set()


def test_a_new_seed_runs_only_itself(project):
    new = jobs_of(run.replace("seed0", "seed1") for run in RUNS)
    new |= {"split/balanced/seed1", "split/imbalanced/seed1"}
    assert without_summaries(project.planned(seeds=2)) == new


def test_a_new_method_runs_only_itself(project):
    methods = {**project.study["methods"], "new": {"kind": "ear", "variants": "balanced"}}
    expected = jobs_of(["tiny/balanced/new/seed0"])
    assert without_summaries(project.planned(methods=methods)) == expected


def test_a_new_model_runs_only_itself(project, tiny_bert):
    shutil.copytree(tiny_bert, project.folder / "second")
    jobs = without_summaries(project.planned(models={**project.study["models"], "two": "second"}))
    new = jobs_of(run.replace("tiny", "two") for run in RUNS)
    assert new <= jobs
    assert rules(jobs - new) == {"fetch_model"}


def test_alpha_reruns_its_own_method(project):
    methods = copy.deepcopy(project.study["methods"])
    methods["ear"]["alpha"] = 0.1
    assert without_summaries(project.planned(methods=methods)) == jobs_of([RUNS[2]])


def test_probe_rows_rerun_dumps_and_layer_tables(project):
    jobs = project.planned(probe_rows=20)
    assert rules(jobs) == {"probe", "dump", "summarise", "table", "verdicts", "figures", "report"}
    assert not any("ablation" in job for job in jobs)


def test_a_row_of_the_data_reruns_everything_downstream(project):
    with edited(project.folder / "bios.csv", ",female,", ",male,"):
        jobs = project.planned()
    assert jobs >= {"rows", "probe", "split/balanced/seed0", "report", *jobs_of(RUNS)}
    assert "fetch_model" not in rules(jobs)


def test_a_test_set_reruns_only_its_predictions(project):
    jobs = project.planned(test_sets={"other": {"path": "other.jsonl", "label": "occupation"}})
    expected = {"test_set/other", *(f"predict_test_set/{run}/other" for run in RUNS)}
    assert without_summaries(jobs) == expected


@pytest.mark.parametrize(
    ("module", "old", "new", "expected"),
    [
        ("figures/canvas.py", "#666666", "#555555", {"figures", "report"}),
        ("report/templates/report.css", "15px", "16px", {"report"}),
        ("training/loop.py", "# Reading the loss", "# Fetching the loss", set()),
    ],
)
def test_code_that_trains_nothing_reruns_no_training(project, module, old, new, expected):
    with edited(project.folder / "src/biastrace" / module, old, new):
        assert project.planned() == expected


@pytest.mark.parametrize(
    ("module", "old", "new", "runs"),
    [
        ("training/loop.py", "math.ceil(warmup", "math.floor(warmup", RUNS),
        ("methods/ear.py", "-self.alpha", "self.alpha", RUNS[2:]),
    ],
)
def test_training_code_reruns_the_runs_that_use_it(project, module, old, new, runs):
    with edited(project.folder / "src/biastrace" / module, old, new):
        assert without_summaries(project.planned()) == jobs_of(runs)


def test_results_without_snakemakes_records_are_not_relabelled(project, tmp_path):
    moved = Project(tmp_path / "project", project.study)
    shutil.copytree(project.folder, moved.folder, ignore=shutil.ignore_patterns(".snakemake"))
    assert moved.planned() == set()
    methods = {**project.study["methods"], "ear": {"kind": "ear", "alpha": 0.5}}
    refused = moved.run("-n", check=False, methods=methods)
    assert refused.returncode != 0
    assert "'methods'" in refused.stdout
    moved.run("-n", "--forceall", methods=methods)


def test_braces_in_the_study_are_no_wildcards(project):
    assert "report" in project.planned(explain=["I am a {identity} person"])


def test_deleted_benchmarks_retrain_nothing(project, tmp_path):
    own = Project(tmp_path / "project", project.study)
    shutil.copytree(project.folder, own.folder)
    shutil.rmtree(own.results / "benchmarks")
    assert own.planned(cost={"kilowatts": 1}) == {"records", "figures", "report"}


def test_a_failed_run_stops_no_other_and_leaves_no_summary(project, tmp_path):
    own = Project(tmp_path / "project", project.study)
    shutil.copytree(project.folder, own.folder)
    methods = {
        "wild": {"kind": "plain", "variants": "balanced", "train": {"learning_rate": 1e30}},
        **project.study["methods"],
        "majority": {"kind": "majority", "variants": "balanced"},
    }
    (own.results / "tables/term_auc.csv").write_text("of a test set that has been dropped")
    done = own.run("--cores", "1", "--prioritize", "train", check=False, methods=methods)
    assert done.returncode != 0
    assert "The loss became NaN" in done.stdout
    assert "Traceback" not in done.stdout
    assert (own.results / "runs/none/balanced/majority/seed0/predictions/test.parquet").exists()
    assert not list((own.results / "runs/tiny/balanced/wild").rglob("*.*"))
    assert not [*own.results.glob("tables/*"), *own.results.glob("report.html")]
