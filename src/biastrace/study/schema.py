"""The whole study file, and the runs that it asks for."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializeAsAny,
    ValidationInfo,
    model_validator,
)

from biastrace.analyses.registry import ANALYSES
from biastrace.errors import suggest
from biastrace.methods.base import Method, method_class
from biastrace.methods.registry import KINDS
from biastrace.runs import NO_MODEL, Run
from biastrace.study.base import Amount, Count, Name, Section, Text, Whole, as_list, distinct
from biastrace.study.data import Data, TestSet
from biastrace.study.reporting import Cost, SelectionBias
from biastrace.study.sources import ModelSource
from biastrace.study.training import Training, Variant

OWN_SETS = ("validation", "test")


def _method_of_its_kind(value: Any, info: ValidationInfo) -> Any:
    if not isinstance(value, dict) or "kind" not in value:
        raise ValueError(f"a method needs a `kind`, one of: {', '.join(KINDS)}.")
    if value["kind"] not in KINDS:
        raise ValueError(f"unknown kind {value['kind']!r}. {suggest(str(value['kind']), KINDS)}")
    return method_class(value["kind"]).model_validate(value, context=info.context)


def _seed_list(value: Any) -> Any:
    if isinstance(value, int) and not isinstance(value, bool):
        if not 1 <= value <= 10_000:
            raise ValueError(f"give a number of seeds from 1 to 10,000 or a list, not {value}.")
        return list(range(value))
    return value


def _known_analysis(name: str) -> str:
    if name not in ANALYSES:
        raise ValueError(f"unknown analysis {name!r}. {suggest(name, ANALYSES)}")
    return name


def _not_blank(word: str) -> str:
    if not word.strip():
        raise ValueError("give a word, not an empty text.")
    return word


def _plain_folder(output: str) -> str:
    if not output or set(output) & set("{}\n"):
        raise ValueError("give a folder whose name has no braces or line breaks.")
    return output


AnyMethod = Annotated[SerializeAsAny[Method], BeforeValidator(_method_of_its_kind)]


class Study(Section):
    name: Name
    output: Annotated[str, AfterValidator(_plain_folder)] = "results"
    data: Data
    variants: Annotated[
        list[Variant], Field(min_length=1), BeforeValidator(as_list), AfterValidator(distinct)
    ] = Field(["original"])
    models: Annotated[dict[Name, ModelSource], Field(min_length=1)]
    methods: Annotated[dict[Name, AnyMethod], Field(min_length=1)] = Field(
        {"plain": Method(kind="plain")}
    )
    seeds: Annotated[
        list[Whole], Field(min_length=1), BeforeValidator(_seed_list), AfterValidator(distinct)
    ] = Field([0, 1, 2, 3, 4])
    train: Training = Training()
    test_sets: dict[Name, TestSet] = Field({})
    analyses: Annotated[
        list[Annotated[str, AfterValidator(_known_analysis)]],
        BeforeValidator(as_list),
        AfterValidator(distinct),
    ] = Field(["layers", "ablation"])
    probe_rows: Count = 128
    dump_seeds: Count = 10
    ablation_rows: Count | None = None
    explain: Annotated[list[Text], BeforeValidator(as_list)] = Field([])
    cls_words: Annotated[
        list[Annotated[Text, AfterValidator(_not_blank)]],
        Field(min_length=1),
        BeforeValidator(as_list),
        AfterValidator(distinct),
    ] = Field(["he", "she"])
    selection_bias: SelectionBias | None = None
    compare_with: Annotated[
        list[Name], Field(max_length=3), BeforeValidator(as_list), AfterValidator(distinct)
    ] = Field([])
    max_f1_loss: Annotated[Amount, Field(le=1)] = 0.01
    show_texts: bool = False
    cost: Cost = Cost()

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        for name in self.test_sets:
            if name.lower() in ("train", *OWN_SETS):
                raise ValueError(f"test_sets: {name!r} is a split of the data; rename the set.")
        if NO_MODEL in self.models:
            raise ValueError("models: 'none' stands for methods without a model; rename it.")
        for section in ("models", "methods", "test_sets"):
            names = getattr(self, section)
            if len({name.lower() for name in names}) < len(names):
                raise ValueError(f"{section}: two names differ only in case; rename one.")
        for name, method in self.methods.items():
            cap = self.train.max_rows
            if cap and (self.training_of(name).max_rows or cap + 1) > cap:
                raise ValueError(
                    f"methods.{name}.train.max_rows can only lower train.max_rows, which is {cap}."
                )
            for model in method.models or []:
                if model not in self.models:
                    raise ValueError(
                        f"methods.{name}.models: unknown model {model!r}. "
                        f"{suggest(model, self.models)}"
                    )
        if not self.data.group and any(run.variant != "original" for run in self.runs()):
            raise ValueError("the balanced and imbalanced variants need `data.group`.")
        return self

    @model_validator(mode="after")
    def _check_needs(self) -> Self:
        needing = [f"methods.{name}" for name, one in self.methods.items() if one.needs_positive]
        needing += [f"test_sets.{name}.terms" for name, one in self.test_sets.items() if one.terms]
        if needing and not self.data.has_positive:
            raise ValueError(f"{needing[0]} needs to know the positive class; set `data.positive`.")
        for name, method in self.methods.items():
            if method.needs_groups and not self.data.group:
                raise ValueError(f"methods.{name} needs each row's group; set `data.group`.")
        for name in self.compare_with:
            if name not in self.methods:
                raise ValueError(
                    f"compare_with: unknown method {name!r}. {suggest(name, self.methods)}"
                )
        if "selection_bias" in self.analyses and self.selection_bias is None:
            raise ValueError(
                "the selection_bias analysis needs the words that the data was collected with; "
                "set `selection_bias: {keywords: ...}`."
            )
        if "probes" in self.analyses and not self.data.group:
            raise ValueError(
                "the probes analysis predicts each row's group; set `data.group`, or remove "
                "`probes` from `analyses`."
            )
        if "explain" in self.analyses and not self.explain:
            raise ValueError("the explain analysis needs sentences; list them under `explain`.")
        return self

    @property
    def all_analyses(self) -> list[str]:
        """Giving an analysis its own key asks for it, too."""
        implied = [name for name in ("explain", "selection_bias") if getattr(self, name)]
        return list(dict.fromkeys([*self.analyses, *implied]))

    @property
    def rivals(self) -> list[str]:
        """By default the first method and, as in the EAR paper, the first of kind `soc`."""
        soc = [name for name, method in self.methods.items() if method.kind == "soc"]
        return self.compare_with or list(dict.fromkeys([next(iter(self.methods)), *soc[:1]]))

    @property
    def folder(self) -> Path:
        return Path(self.output).expanduser() / self.name

    @property
    def downloads(self) -> Path:
        return self.folder / "downloads"

    def training_of(self, method: str) -> Training:
        return Training(**{**self.train.model_dump(), **self.methods[method].train})

    def runs(self) -> Iterator[Run]:
        for name, method in self.methods.items():
            for model in (method.models or self.models) if method.fine_tunes else [NO_MODEL]:
                for variant in method.variants or self.variants:
                    for seed in self.seeds:
                        yield Run(model, variant, name, seed)
