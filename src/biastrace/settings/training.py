"""The `train` section."""

from typing import Annotated, Literal

from pydantic import Field

from biastrace.settings.base import Amount, Count, Positive, Section

Variant = Literal["original", "balanced", "imbalanced"]
Precision = Literal["auto", "fp32", "bf16"]


class Training(Section):
    epochs: Count = 3
    """Passes over the training rows."""
    batch_size: Count = 32
    """Rows in one update."""
    micro_batch_size: Count | None = None
    """Rows in memory at once, if fewer. The gradient is still that of the whole batch."""
    learning_rate: Positive = 2e-5
    """At the end of the warm-up."""
    weight_decay: Amount = 0.01
    """Of AdamW."""
    warmup: Annotated[Amount, Field(le=1)] = 0.1
    """The share of the steps in which the learning rate rises."""
    max_grad_norm: Positive | None = 1.0
    """`null` turns clipping off."""
    max_length: Annotated[Count, Field(ge=3)] = 128
    """In tokens, for every use of a model."""
    max_rows: Count | None = None
    """A stratified cap on training rows, after the variant."""
    patience: Count | None = None
    """Epochs without a better validation loss; the best epoch is kept. Without it, the last is."""
    class_weights: Literal["none", "balanced"] = "none"
    """`balanced` weights a row by the inverse of its class's prior."""
    precision: Precision = "auto"
    """For every use of a model. `auto` is bf16 on a GPU that has it, and on a CPU that has it for
    models at least 512 wide. Set `fp32` to compare runs across machines.
    """
    replay: bool = True
    """[Replay steps as CUDA graphs](performance.md#on-a-gpu). Changing it retrains nothing."""
