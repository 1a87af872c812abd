"""Which runs, models, analyses and tables a study consists of."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from biastrace.analyses.base import Analysis, DataAnalysis, load_analysis
from biastrace.core.runs import NO_MODEL, Run
from biastrace.core.seeds import derive_seed
from biastrace.settings.sources import ModelSource
from biastrace.study.schema import Study


@dataclass(frozen=True)
class Plan:
    study: Study

    @cached_property
    def root(self) -> Path:
        return self.study.folder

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
    def pretrained_models(self) -> dict[str, ModelSource]:
        """Every model that some job reads, by the name of its copy."""
        sources = [source for run in self.runs for source in self.model_sources(run).values()]
        if self.data_analyses:
            sources.append(self.first_model)
        return {source.key: source for source in sources}

    @property
    def first_model(self) -> ModelSource:
        return next(iter(self.study.models.values()))

    def model_sources(self, run: Run) -> dict[str, ModelSource]:
        """By role, the one that does the most work first."""
        main = {} if run.model == NO_MODEL else {"pretrained": self.study.models[run.model]}
        return {**main, **self.study.methods[run.method].helper_models()}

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

    def analysed_runs(self, name: str) -> list[Run]:
        analysis = self.analyses[name]
        return [
            run
            for run in (self.fine_tuned_runs if analysis.measure else self.dumped_runs)
            if not analysis.first_seed_only or run.seed == self.study.seeds_of(run.method)[0]
        ]
