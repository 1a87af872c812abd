"""What the methods share that make a checkpoint without training it."""

from typing import ClassVar, Self

from pydantic import model_validator

from biastrace.methods.base import Method


class Untrained(Method):
    overridable: ClassVar[frozenset[str]] = frozenset()
    """The keys that the method's own `train` may set."""

    @model_validator(mode="after")
    def _nothing_to_train(self) -> Self:
        unused = [f"train.{key}" for key in sorted(self.train.keys() - self.overridable)]
        if unused := unused + ["grid"] * bool(self.grid):
            raise ValueError(f"{unused[0]} has no effect on a method of kind {self.kind}; drop it.")
        return self
