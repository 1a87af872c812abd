"""An analysis is one folder and one line of the registry."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import biastrace
from support import REPOSITORY

EXAMPLE = Path(__file__).with_name("example") / "doubt"
STUDY = """
import sys
from types import SimpleNamespace
import numpy as np
from biastrace.analyses.base import SummaryInput, load_analysis
from biastrace.core.parquet import write_parquet
from simulated_study import SimulatedStudy, erring, make_rows

rows, analysis = make_rows(["a", "b"], ["f", "m"], 50), load_analysis("doubt")
settings = {"seeds": 2, "analyses": ["doubt"], "doubt_below": 0.7}
study = SimulatedStudy(sys.argv[1], rows, lambda run: erring(rows, 0.1, run.seed), **settings)
scores = np.tile([[0.6, 0.4], [0.75, 0.25], [0.9, 0.1], [0.1, 0.9]], (50, 1))
given = SimpleNamespace(
    predictor=SimpleNamespace(scores=lambda texts: scores),
    rows=rows,
    settings=study.plan.study.settings_of("doubt"),
)
runs = {run: study.root / run.folder for run in study.plan.runs}
for folder in runs.values():
    write_parquet(analysis.measure(given), folder / "doubt.parquet")
for name, table in analysis.summarise(SummaryInput(runs=runs, rows=rows)).items():
    write_parquet(table, study.root / f"tables/{name}.parquet")
study.report()
"""


def package_with_example(folder):
    """Gives the folder to put first on the path."""
    analyses = folder / "biastrace/analyses"
    shutil.copytree(Path(biastrace.__file__).parent, analyses.parent)
    shutil.copytree(EXAMPLE, analyses / "doubt")
    registry = analyses / "registry.py"
    registry.write_text(registry.read_text().replace("\n)", '\n    "doubt",\n)'))
    return folder


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    path = os.pathsep.join(map(str, [package_with_example(folder / "src"), REPOSITORY / "tests"]))
    environment = os.environ | {"PYTHONPATH": path}
    subprocess.run([sys.executable, "-c", STUDY, folder], env=environment, check=True)
    return folder / "simulated"


def test_its_verdict_is_in_the_table_and_opens_the_page(results):
    verdicts = pd.read_parquet(results / "tables/verdicts.parquet")
    (row,) = verdicts.query("question == 'doubt'").itertuples()
    assert (row.verdict, row.estimate, json.loads(row.details)) == ("found", 0.25, {"texts": 200})
    assert row.sentence.startswith("The classifier is in doubt, for 0.250 (95% interval")
    findings, _ = (results / "report.html").read_text().split('<h2 id="data">')
    assert "<h3>Is the classifier ever in doubt?</h3>" in findings
    assert row.sentence in findings


def test_its_figure_and_its_section_are_in_the_page(results):
    assert (results / "figures/doubt.m.original.plain.pdf").is_file()
    _, section = (results / "report.html").read_text().split('<h2 id="inside">')
    assert "<h3>Doubt</h3>" in section
    assert 'alt="Texts in doubt: m, original, plain"' in section
    assert "if its best score is below 0.7." in section


def test_planning_knows_which_have_verdicts_without_loading_anything_heavy():
    program = """
import sys
from biastrace.analyses.base import load_analysis
from biastrace.analyses.registry import ANALYSES
print(*(name for name in ANALYSES if load_analysis(name).has_verdict))
print(sorted({"matplotlib", "scipy.stats", "torch", "jinja2"} & sys.modules.keys()))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.splitlines() == ["layers head_map ablation", "[]"]
