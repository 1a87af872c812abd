"""The `data` and `test_sets` sections."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from biastrace.study.base import Count, Section, Share, Text, Whole, as_list, distinct
from biastrace.study.folders import expand_folder
from biastrace.study.sources import Files, FileSource, HubSource
from biastrace.study.terms import Terms

Columns = Annotated[list[Text], BeforeValidator(as_list), AfterValidator(distinct)]


class SplitFiles(Section):
    train: Files
    validation: Files | None = None
    test: Files


class Split(Section):
    """Shares of the rows, or the column that says which split each row is in."""

    train: Share = 0.7
    validation: Share = 0.1
    test: Share = 0.2
    column: Text | None = None

    @classmethod
    def expand_shorthand(cls, value: Any) -> Any:
        return {"column": value} if isinstance(value, str | int) else value

    @model_validator(mode="after")
    def _sum_to_one(self) -> Self:
        if not math.isclose(self.train + self.validation + self.test, 1, abs_tol=1e-6):
            raise ValueError(
                f"the shares must sum to 1, but train is {self.train}, "
                f"validation {self.validation} and test {self.test}."
            )
        return self


class Join(Section):
    """A file that adds columns to the rows whose `key` equals its `their_key`."""

    path: Files
    key: Text
    their_key: Text | None = None


class Synthetic(Section):
    kind: Literal["biographies", "marked"] = "biographies"
    rows: Count = 8000


class Columned(Section):
    """Which columns hold what, and how raw labels become classes."""

    text: Text = "text"
    label: Text = "label"
    group: Columns | None = None
    positive: Text | None = None
    label_map: dict[Text, Text] = Field(default_factory=dict)
    group_map: dict[Text, Text] = Field(default_factory=dict)
    threshold: float | None = None
    max_rows: Count | None = None
    seed: Whole = Field(0, description="Of the split and of `max_rows`.")

    @property
    def scoring(self) -> dict[str, Any]:
        """The keys that say which class is the positive one."""
        return self.model_dump(include={"positive", "threshold"})

    @property
    def has_positive(self) -> bool:
        return self.positive is not None or self.threshold is not None


class Data(Columned):
    path: Files | None = None
    splits: SplitFiles | None = None
    hub: HubSource | None = None
    synthetic: Synthetic | None = None
    join: list[Join] = Field(default_factory=list)
    split: Split = Split()
    shuffle_groups: bool = Field(False, description="A control, in which nothing should be found.")

    @classmethod
    def expand_shorthand(cls, value: Any) -> Any:
        return expand_folder(value)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        sources = (self.path, self.splits, self.hub, self.synthetic)
        if sum(source is not None for source in sources) != 1:
            raise ValueError("give exactly one of `path`, `splits`, `hub` and `synthetic`.")
        if self.join and not (self.path or self.splits):
            raise ValueError("`join` adds columns to files, so it needs `path` or `splits`.")
        if self.shuffle_groups and not self.group:
            raise ValueError("`shuffle_groups` needs `group`.")
        if self.splits and self.split != Split():
            raise ValueError("`splits` already says which rows are in which split; drop `split`.")
        return self

    @property
    def files(self) -> list[FileSource]:
        files = [*(self.path or []), *(file for join in self.join for file in join.path)]
        if self.splits:
            files += [*self.splits.train, *(self.splits.validation or []), *self.splits.test]
        return files


class TestSet(Columned):
    __test__ = False  # not a pytest class

    path: Files
    terms: Terms | None = None
    match: Literal["longest", "overlapping"] = "longest"
