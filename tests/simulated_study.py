"""A study's summaries, made by its own scripts from predictions that a test invents."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd

from biastrace.core.files import write_json
from biastrace.core.parquet import read_parquet, write_parquet
from biastrace.models.predictions import write_predictions
from biastrace.study.schema import Study
from biastrace.workflow.job import Files, Job
from biastrace.workflow.plan import Plan
from support import REPOSITORY


def make_rows(labels, groups, each):
    """`each` rows of every split, class and group."""
    names = ["split", "label", "group"]
    cells = pd.MultiIndex.from_product(
        [["train", "validation", "test"], labels, groups], names=names
    )
    rows = cells.repeat(each).to_frame(index=False)
    return rows.assign(row_id=rows.index, text=rows.index.astype(str))


def erring(rows, error_rates, seed):
    """Predicted classes. `error_rates` is one for all rows, or one a row; seeds err alike."""
    labels = sorted(set(rows["label"]))
    luck = np.random.default_rng(0).random(len(rows))
    own = np.random.default_rng(seed + 1).random(len(rows))
    wrong = np.where(own < 0.1, own * 10, luck) < error_rates
    return (pd.Index(labels).get_indexer(rows["label"]) + wrong) % len(labels)


class SimulatedStudy:
    def __init__(self, folder, rows, predict, **settings):
        """`predict(run)` gives every row's class."""
        content = {"name": "simulated", "output": str(folder), "models": {"m": "m"}, "analyses": []}
        content["data"] = {"synthetic": {}, "group": "group"}
        self.plan = Plan(Study.model_validate(content | settings), REPOSITORY / "scripts")
        self.root, labels = Path(self.plan.root), sorted(set(rows["label"]))
        facts = {"labels": labels, "splits": rows["split"].value_counts().to_dict(), "dropped": {}}
        facts |= {"synthetic": False, "texts_in_several_splits": 0, "revision": None}
        write_parquet(rows, self.root / "data/rows.parquet", facts)
        for run in self.plan.runs:
            shares = pd.DataFrame(np.eye(len(labels))[predict(run)], index=rows["text"])
            files = [
                self.root / run.folder / f"predictions/{n}.parquet" for n in ("validation", "test")
            ]
            predictor = SimpleNamespace(
                labels=labels, scores=lambda texts, s=shares: s.loc[texts].to_numpy()
            )
            write_predictions(predictor, rows, files)
            record = {"pretrained": None, "helper_models": {}, "device": "cpu", "precision": "fp32"}
            record |= {"versions": {}, "training_seconds": 1}
            write_json(record, self.root / run.folder / "provenance.json")

    def _job(self, spec, **outputs):
        plan, spec = self.plan, json.loads(spec)
        inputs = {
            "rows": [self.root / "data/rows.parquet"],
            "predictions": plan.predictions(),
            "provenance": plan.run_files("provenance.json"),
            "metrics": plan.tables_named("metrics"),
            "tables": [table for table in plan.tables() if Path(table).exists()],
            "figures": [self.root / "figures"],
        }
        outputs = {name: [self.root / path] for name, path in outputs.items()}
        outputs["parquet"] = plan.tables(of_rule=spec["script"])
        files = {"inputs": Files(inputs), "outputs": Files(outputs), "downloads": self.root}
        job = Job(
            settings=spec["settings"], code="", threads=1, gpu_requested=False, version="0", **files
        )
        runpy.run_path(str(plan.scripts / f"{spec['script']}.py"))["main"](job)

    def judge(self):
        self._job(self.plan.verdicts_spec())
        return self

    def report(self):
        plan = self.plan
        self._job(plan.summary_of_runs_spec("metrics"))
        compare = plan.summary_of_runs_spec("compare", against=plan.study.rivals)
        self._job(compare, markdown="tables/table2.md", latex="tables/table2.tex")
        self._job(plan.records_spec())
        self.judge()
        self._job(plan.spec("figures"), figures="figures")
        self._job(plan.report_spec(), report="report.html")
        return self.root / "report.html"

    def table(self, name):
        return read_parquet(self.root / f"tables/{name}.parquet")
