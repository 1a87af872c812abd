"""What a method is: its settings, and the ways it can change fine-tuning.

Method modules are imported to check a study file, so they import torch only for type checking
or inside functions.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from biastrace.study.base import Name, Section, as_list, distinct
from biastrace.study.training import Training, Variant

if TYPE_CHECKING:
    from torch import Tensor

    from biastrace.models.classifier import Classifier
    from biastrace.models.packing import PackedBatch


def _checked_overrides(overrides: dict[str, Any]) -> dict[str, Any]:
    return Training.model_validate(overrides).model_dump(exclude_unset=True)


_OneOrMore = (Field(min_length=1), BeforeValidator(as_list), AfterValidator(distinct))


class Method(Section):
    kind: str
    train: Annotated[dict[str, Any], AfterValidator(_checked_overrides)] = {}
    variants: Annotated[list[Variant], *_OneOrMore] | None = None
    models: Annotated[list[Name], *_OneOrMore] | None = None

    def own_settings(self) -> dict[str, Any]:
        """Without the keys that only say which runs exist, or that merge into `train`."""
        return self.model_dump(mode="json", exclude={"train", "variants", "models"})

    def forward(self, classifier: Classifier, batch: PackedBatch) -> tuple[Tensor, Tensor | None]:
        """Logits of a training batch, and a penalty per text whose mean is added to the loss."""
        return classifier.logits(batch), None


def method_class(kind: str) -> type[Method]:
    # By name, so that a job depends on the code of its own method alone.
    found: type[Method] = importlib.import_module(f"biastrace.methods.{kind}").METHOD
    return found


def load_method(settings: dict[str, Any]) -> Method:
    return method_class(settings["kind"]).model_validate(settings)
