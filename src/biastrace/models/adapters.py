"""PEFT adapters, which are refused: without `peft`, transformers loads the model beneath them."""

from collections.abc import Iterable
from pathlib import Path

from biastrace.core.errors import UserError

ADAPTER_CONFIG = "adapter_config.json"


def refuse_adapter(folder: Path, name: object) -> None:
    if (folder / ADAPTER_CONFIG).exists() or any(folder.glob("adapter_model.*")):
        remedy = (
            f" If the adapter is merged already, move {ADAPTER_CONFIG} and adapter_model.* away."
        )
        raise UserError(_has_adapter(name) + remedy)


def refuse_adapter_weights(weights: Iterable[str], name: object) -> None:
    """An adapter that was saved among the model's own weights, whose names it changes."""
    if any({"base_layer", "modules_to_save"} & set(weight.split(".")) for weight in weights):
        raise UserError(_has_adapter(name))


def _has_adapter(name: object) -> str:
    return (
        f"The model {name} has a PEFT adapter, which biastrace cannot apply. Load it with `peft`, "
        "call `merge_and_unload()`, save the result and its tokenizer to a new folder with "
        "`save_pretrained`, and name that folder."
    )
