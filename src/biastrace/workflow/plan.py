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

from biastrace.analyses.base import Analysis, DataAnalysis, load_analysis
from biastrace.core.files import json_sha256, write_json
from biastrace.core.runs import NO_MODEL, Run
from biastrace.core.seeds import derive_seed
from biastrace.settings.sources import FileSource, ModelSource
from biastrace.study.schema import OWN_SETS, Study
from biastrace.workflow.code_hash import code_hash

FROZEN_KEY = "frozen_plan"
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
    def fine_tuned_runs(self) -> list[Run]:
        return [run for run in self.runs if run.model != NO_MODEL]

    @cached_property
    def analyses(self) -> dict[str, Analysis]:
        """Those of runs, which need a run with attention."""
        found = {name: load_analysis(name) for name in self.study.all_analyses}
        of_runs = {name: one for name, one in found.items() if isinstance(one, Analysis)}
        return of_runs if self.fine_tuned_runs else {}

    @cached_property
    def data_analyses(self) -> dict[str, DataAnalysis]:
        found = {name: load_analysis(name) for name in self.study.all_analyses}
        return {name: one for name, one in found.items() if isinstance(one, DataAnalysis)}

    @cached_property
    def analysis_of_table(self) -> dict[str, str]:
        names = [*self.analyses, *self.data_analyses]
        return {table: name for name in names for table in load_analysis(name).tables}

    @cached_property
    def pretrained_models(self) -> dict[str, ModelSource]:
        """Every model that some job reads, by the name of its copy."""
        sources = [
            source
            for model, method in dict.fromkeys((run.model, run.method) for run in self.runs)
            for source in self.model_sources(model, method).values()
        ]
        if self.data_analyses:
            sources.append(self.first_model)
        return {source.key: source for source in sources}

    @property
    def first_model(self) -> ModelSource:
        return next(iter(self.study.models.values()))

    @cached_property
    def dumped_runs(self) -> list[Run]:
        """At most `dump_seeds` seeds, by a fixed shuffle in which a new seed displaces one."""
        if all(analysis.measure for analysis in self.analyses.values()):
            return []
        shuffled = sorted(self.study.seeds, key=lambda seed: derive_seed("dump", seed))
        chosen = set(shuffled[: self.study.dump_seeds])
        return [
            run
            for run in self.fine_tuned_runs
            if run.seed in chosen or self.study.is_untrained(run.method)
        ]

    def methods_made_by(self, rule: str) -> list[str]:
        """Of the methods with a checkpoint, those that get it from `train`, `adopt` or `repair`."""

        def rule_of(name: str) -> str:
            if name in self.study.repairs:
                return "repair"
            return "adopt" if self.study.is_untrained(name) else "train"

        return [name for name in self.methods_that(fine_tune=True) if rule_of(name) == rule]

    def base_checkpoint(self, model: str, variant: str, method: str, seed: int) -> str:
        base = Run(model, variant, self.study.repairs[method].base, seed)
        return f"{self.root}/{base.folder}/checkpoint"

    def methods_that(self, *, fine_tune: bool, use_model: bool = True) -> list[str]:
        return [
            name
            for name, method in self.study.methods.items()
            if method.fine_tunes == fine_tune
            and (fine_tune or bool(method.helper_models()) == use_model)
        ]

    def model_sources(self, model: str, method: str) -> dict[str, ModelSource]:
        """A run's models by role, the one that does the most work first."""
        own = {} if model == NO_MODEL else {"pretrained": self.study.models[model]}
        return {**own, **self.study.methods[method].helper_models()}

    def copy_of(self, source: ModelSource) -> str:
        return f"{self.root}/pretrained/{source.key}"

    def model_copies(self, model: str, method: str) -> dict[str, str]:
        sources = self.model_sources(model, method)
        return {f"model_{role}": self.copy_of(source) for role, source in sources.items()}

    def run_files(self, name: str) -> list[str]:
        return [f"{self.root}/{run.folder}/{name}" for run in self.runs]

    def predictions(self) -> list[str]:
        sets = [*OWN_SETS, *self.study.test_sets]
        return [file for name in sets for file in self.run_files(f"predictions/{name}.parquet")]

    def test_sets(self) -> list[str]:
        return [f"{self.root}/data/test_sets/{name}.parquet" for name in self.study.test_sets]

    def mentions(self) -> list[str]:
        sets = [name for name, test_set in self.study.test_sets.items() if test_set.terms]
        return [f"{self.root}/data/mentions/{name}.parquet" for name in sets]

    def benchmarks(self) -> list[str]:
        """Of the jobs that train and predict."""
        jobs = ["train/{}", "predict/{}"]
        jobs += [f"predict_test_set/{{}}/{name}" for name in self.study.test_sets]
        names = [run.folder.removeprefix("runs/") for run in self.runs]
        return [f"{self.root}/benchmarks/{job.format(name)}.tsv" for name in names for job in jobs]

    def analysis_inputs(self, name: str, model: str, method: str) -> list[str]:
        analysis = self.analyses[name]
        return [
            f"{self.root}/{run.folder}/{file}"
            for run in (self.fine_tuned_runs if analysis.measure else self.dumped_runs)
            if (run.model, run.method) == (model, method)
            and (run.seed == self.study.seeds_of(method)[0] or not analysis.first_seed_only)
            for file in ([f"{name}.parquet"] if analysis.measure else DUMPS)
        ]

    def table_parts(self, table: str) -> list[str]:
        analysis = self.analysis_of_table[table]
        if analysis in self.data_analyses:
            return [f"{self.root}/parts/{analysis}"]
        groups = dict.fromkeys((run.model, run.method) for run in self.fine_tuned_runs)
        return [f"{self.root}/parts/{analysis}/{model}/{method}" for model, method in groups]

    def tables(self, suffix: str = "parquet", *, of_rule: str | None = None) -> list[str]:
        several, searched = len(self.study.methods) > 1, self.study.methods.values()
        by_rule = {
            "metrics": ["metrics", "classes", *["term_auc"] * bool(self.mentions())],
            "compare": ["table2", *["significance", "errors"] * several],
            "records": [
                *("data_statistics", "cost"),
                *["grid"] * any(method.grid for method in searched),
                *["repairs"] * bool(self.study.repairs),
            ],
            "table": list(self.analysis_of_table),
            "verdicts": ["verdicts", "intervals", "flags", "trade_off", "recommendation"],
        }
        return [
            f"{self.root}/tables/{name}.{suffix}"
            for rule, names in by_rule.items()
            if of_rule in (None, rule)
            for name in names
        ]

    def tables_named(self, *names: str) -> list[str]:
        """Those of them that this study has."""
        return [table for table in self.tables() if Path(table).stem in names]

    def measurements(self, analysis: str) -> list[str]:
        runs = self.fine_tuned_runs if analysis in self.analyses else []
        return [f"{self.root}/{run.folder}/{analysis}.parquet" for run in runs]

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

    def test_set_spec(self, name: str) -> str:
        test_set = self.study.test_sets[name].model_dump(mode="json", exclude={"terms", "match"})
        return self.spec("test_set", test_set=test_set, scoring=self.study.data.scoring)

    def mentions_spec(self, name: str) -> str:
        settings = self.study.test_sets[name].model_dump(mode="json", include={"terms", "match"})
        return self.spec("mentions", **settings)

    def summary_of_runs_spec(self, script: str, **settings: Any) -> str:
        # Snakemake ignores the order of inputs, but tables follow the order of the study.
        order = json_sha256([self.runs, list(self.study.test_sets)])
        return self.spec(script, scoring=self.study.data.scoring, order=order, **settings)

    def records_spec(self) -> str:
        # As inputs, deleted benchmark files would retrain their runs.
        cost = self.study.cost.model_dump()
        return self.summary_of_runs_spec("records", cost=cost, benchmarks=self.benchmarks())

    def verdicts_spec(self) -> str:
        study = self.study
        against = dict.fromkeys(study.methods, study.rivals)
        for name, repair in study.repairs.items():
            against[name] = list(dict.fromkeys([*study.rivals, repair.base]))
        untrained = list(filter(study.is_untrained, study.methods))
        return self.summary_of_runs_spec(
            "verdicts", against=against, untrained=untrained, max_f1_loss=study.max_f1_loss
        )

    def split_spec(self, variant: str, seed: int) -> str:
        return self.spec("split", variant=variant, seed=seed, max_rows=self.study.train.max_rows)

    def model_spec(self, key: str) -> str:
        return self.spec("fetch_model", source=self.pretrained_models[key].model_dump())

    def train_spec(self, script: str, name: str) -> str:
        method = self.study.methods[name]
        return self.spec(
            script,
            f"biastrace.methods.{method.kind}",
            method=method.run_settings(),
            train=self.study.training_of(name).model_dump(include=set(method.train_keys)),
            scoring=self.study.data.scoring if method.needs_positive else {},
        )

    def inference_spec(self, script: str, method: str, *modules: str, **settings: Any) -> str:
        usage = self.study.training_of(method).model_dump(include={"max_length", "precision"})
        return self.spec(script, *modules, **usage, **settings)

    def measure_spec(self, analysis: str, method: str) -> str:
        return self.inference_spec(
            "measure",
            method,
            f"biastrace.analyses.{analysis}.measure",
            max_rows=self.study.training_of(method).max_rows,
            scoring=self.study.data.scoring if self.analyses[analysis].uses_positive else {},
            **self.study.settings_of(analysis),
        )

    def describe_spec(self, analysis: str) -> str:
        settings = self.study.model_dump(mode="json", include=set(self.study.settings_of(analysis)))
        return self.spec("describe", f"biastrace.analyses.{analysis}.measure", **settings)

    def summary_spec(self, analysis: str) -> str:
        return self.spec("summarise", f"biastrace.analyses.{analysis}.measure", analysis=analysis)

    def report_spec(self) -> str:
        # As text, because sorting the keys would lose the order of the methods.
        return self.spec("report", study=self.study.model_dump_json())
