"""The `train` section."""

from typing import Annotated, Literal

from pydantic import Field

from biastrace.study.base import Amount, Count, Positive, Section

Variant = Literal["original", "balanced", "imbalanced"]
Precision = Literal["auto", "fp32", "bf16"]


class Training(Section):
    epochs: Count = 3
    batch_size: Count = 32
    micro_batch_size: Count | None = None
    learning_rate: Positive = 2e-5
    weight_decay: Amount = 0.01
    warmup: Annotated[Amount, Field(le=1)] = 0.1
    max_grad_norm: Positive | None = 1.0
    max_length: Annotated[Count, Field(ge=3)] = 128
    max_rows: Count | None = None
    patience: Count | None = None
    class_weights: Literal["none", "balanced"] = "none"
    precision: Precision = "auto"
