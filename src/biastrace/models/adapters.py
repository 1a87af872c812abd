"""PEFT adapters, which are refused: without `peft`, transformers loads the model beneath them."""

from pathlib import Path

from biastrace.core.errors import UserError

ADAPTER_CONFIG = "adapter_config.json"


def refuse_adapter(folder: Path, name: object) -> None:
    if (folder / ADAPTER_CONFIG).exists() or any(folder.glob("adapter_model.*")):
        raise UserError(
            f"The model {name} has a PEFT adapter, which biastrace cannot apply. Load it with "
            "`peft`, call `merge_and_unload()`, save the result and its tokenizer to a new folder "
            "with `save_pretrained`, and name that folder. If the adapter is merged already, "
            f"move {ADAPTER_CONFIG} and adapter_model.* away."
        )
