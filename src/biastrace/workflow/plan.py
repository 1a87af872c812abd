"""Which files a study consists of, and which settings each job depends on.

A job's spec holds exactly what its result depends on. Snakemake reruns the job when the spec
changes, so a setting that is listed here without need costs users their trained models.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from biastrace.analyses.base import Analysis, load_analysis
from biastrace.files import json_sha256, write_json
from biastrace.runs import Run
from biastrace.seeds import derive_seed
from biastrace.study.schema import OWN_SETS, Study
from biastrace.study.sources import FileSource, ModelSource
from biastrace.workflow.code_hash import code_hash

FROZEN_KEY = "frozen_plan"
CORE_TABLES = ("metrics", "classes")
DUMPS = ("hidden.parquet", "attention.parquet")


@dataclass(frozen=True)
class Plan:
    study: Study
    scripts: Path

    def freeze(self) -> Path:
        """Write the study, with its files' checksums, as a config file that never changes."""
        content = {FROZEN_KEY: self.study.model_dump(mode="json")}
        # Unsorted, because the order of the methods names the baseline.
        path = Path(self.root, "plans", f"{json_sha256(json.dumps(content))[:16]}.json")
        write_json(content, path)
        return path.absolute()

    @classmethod
    def thaw(cls, config: Mapping[str, Any], scripts: Path) -> Self:
        return cls(Study.model_validate(config[FROZEN_KEY]), scripts)

    # Files

    @cached_property
    def root(self) -> str:
        return str(self.study.folder)

    @cached_property
    def runs(self) -> list[Run]:
        return list(self.study.runs())

    @cached_property
    def analyses(self) -> dict[str, Analysis]:
        return {name: load_analysis(name) for name in self.study.analyses}

    @cached_property
    def analysis_of_table(self) -> dict[str, str]:
        return {table: name for name, found in self.analyses.items() for table in found.tables}

    @cached_property
    def pretrained_models(self) -> dict[str, ModelSource]:
        sources = [self.study.models[model] for model in sorted({run.model for run in self.runs})]
        return {source.key: source for source in sources}

    @cached_property
    def dumped_runs(self) -> list[Run]:
        """At most `dump_seeds` seeds, by a fixed shuffle in which a new seed displaces one."""
        if all(analysis.measure for analysis in self.analyses.values()):
            return []
        shuffled = sorted(self.study.seeds, key=lambda seed: derive_seed("dump", seed))
        chosen = set(shuffled[: self.study.dump_seeds])
        return [run for run in self.runs if run.seed in chosen]

    def pretrained(self, model: str) -> str:
        return f"{self.root}/pretrained/{self.study.models[model].key}"

    def run_files(self, name: str) -> list[str]:
        return [f"{self.root}/{run.folder}/{name}" for run in self.runs]

    def predictions(self) -> list[str]:
        sets = [*OWN_SETS, *self.study.test_sets]
        return [file for name in sets for file in self.run_files(f"predictions/{name}.parquet")]

    def analysis_inputs(self, analysis: str, model: str, method: str) -> list[str]:
        measured = self.analyses[analysis].measure is not None
        return [
            f"{self.root}/{run.folder}/{name}"
            for run in (self.runs if measured else self.dumped_runs)
            if (run.model, run.method) == (model, method)
            for name in ([f"{analysis}.parquet"] if measured else DUMPS)
        ]

    def table_parts(self, table: str) -> list[str]:
        groups = dict.fromkeys((run.model, run.method) for run in self.runs)
        analysis = self.analysis_of_table[table]
        return [f"{self.root}/parts/{analysis}/{model}/{method}" for model, method in groups]

    def tables(self, suffix: str = "parquet") -> list[str]:
        names = [*CORE_TABLES, *self.analysis_of_table]
        return [f"{self.root}/tables/{name}.{suffix}" for name in names]

    @staticmethod
    def local_files(sources: list[FileSource]) -> list[str]:
        return [source.path for source in sources if source.path]

    # Specs

    def spec(self, script: str, *modules: str, **settings: Any) -> str:
        """`modules` are those that the script loads by name."""
        code = code_hash(self.scripts / f"{script}.py", *modules)
        return json.dumps({"script": script, "code": code, "settings": settings}, sort_keys=True)

    def rows_spec(self) -> str:
        data = self.study.data
        # Only with a threshold does the positive class shape the rows.
        unused = {"positive"} if data.threshold is None else set()
        return self.spec("rows", data=data.model_dump(mode="json", exclude=unused))

    def scoring(self) -> dict[str, Any]:
        return self.study.data.model_dump(include={"positive", "threshold"})

    def test_set_spec(self, name: str) -> str:
        test_set = self.study.test_sets[name].model_dump(mode="json")
        return self.spec("test_set", test_set=test_set, scoring=self.scoring())

    def split_spec(self, variant: str, seed: int) -> str:
        return self.spec("split", variant=variant, seed=seed, max_rows=self.study.train.max_rows)

    def model_spec(self, key: str) -> str:
        return self.spec("fetch_model", source=self.pretrained_models[key].model_dump())

    def train_spec(self, name: str) -> str:
        method = self.study.methods[name]
        return self.spec(
            "train",
            f"biastrace.methods.{method.kind}",
            method=method.own_settings(),
            train=self.study.training_of(name).model_dump(),
        )

    def inference_spec(self, script: str, method: str, *modules: str, **settings: Any) -> str:
        usage = self.study.training_of(method).model_dump(include={"max_length", "precision"})
        return self.spec(script, *modules, **usage, **settings)

    def measure_settings(self, analysis: str) -> dict[str, Any]:
        return self.study.model_dump(include=set(self.analyses[analysis].measure_keys))

    def measure_spec(self, analysis: str, method: str) -> str:
        module = f"biastrace.analyses.{analysis}"
        return self.inference_spec("measure", method, module, **self.measure_settings(analysis))

    def summary_spec(self, analysis: str) -> str:
        return self.spec("summarise", f"biastrace.analyses.{analysis}", analysis=analysis)

    def report_spec(self) -> str:
        # As text, because sorting the keys would lose the order of the methods.
        return self.spec("report", study=self.study.model_dump_json())
