"""The `data` and `test_sets` sections."""

import math
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from biastrace.study.base import Count, Section, Share, Text, Whole, as_list, distinct
from biastrace.study.sources import FileSource

Files = Annotated[list[FileSource], Field(min_length=1), BeforeValidator(as_list)]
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


class Synthetic(Section):
    rows: Count = 8000


class Columned(Section):
    """Which columns hold what, and how raw labels become classes."""

    text: Text = "text"
    label: Text = "label"
    group: Columns | None = None
    positive: Text | None = None
    label_map: dict[Text, Text] = Field(default_factory=dict)
    threshold: float | None = None
    max_rows: Count | None = None
    seed: Whole = Field(0, description="Of the split and of `max_rows`.")


class Data(Columned):
    path: Files | None = None
    splits: SplitFiles | None = None
    synthetic: Synthetic | None = None
    split: Split = Split()

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(source is not None for source in (self.path, self.splits, self.synthetic)) != 1:
            raise ValueError("give exactly one of `path`, `splits` and `synthetic`.")
        if self.splits and self.split != Split():
            raise ValueError("`splits` already says which rows are in which split; drop `split`.")
        return self

    @property
    def files(self) -> list[FileSource]:
        if self.splits:
            return [*self.splits.train, *(self.splits.validation or []), *self.splits.test]
        return self.path or []


class TestSet(Columned):
    __test__ = False  # not a pytest class

    path: Files
