"""Reading a model and its tokenizer from a folder, running no code that is not trusted."""

import shutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from biastrace.core.errors import UserError, listing
from biastrace.core.files import read_json
from biastrace.models.adapters import refuse_adapter, refuse_adapter_weights
from biastrace.models.outputs import HEAD_MODULES, check_head, no_head
from biastrace.models.remote_code import copy_code, runs_remote_code
from biastrace.settings.sources import custom_classes


def load_config(folder: Path, *, permitted: bool = False) -> Any:
    refuse_adapter(folder, folder)
    with _trust(folder, permitted) as trusted:
        return AutoConfig.from_pretrained(folder, trust_remote_code=trusted)


def load_weights(
    auto_class: Any,
    folder: Path,
    *,
    may_be_new: Callable[[str], bool],
    config: Any = None,
    permitted: bool = False,
) -> tuple[Any, Any]:
    """A model and its tokenizer. transformers would fill missing weights at random.

    `permitted` is the user's word that the folder's code may run, for callers without a study.
    """
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = config or load_config(folder, permitted=permitted)
    auto_map = getattr(config, "auto_map", None) or ()
    custom = [name for name in auto_map if name.startswith("AutoModel")]
    if custom and auto_class.__name__ not in custom:
        raise UserError(
            f"The code of the model {folder} has no {auto_class.__name__}, and the stock class "
            "would ignore that code. Add such a class to its `auto_map`, or use another model."
        )
    with _trust(folder, permitted) as trusted:
        try:
            model, loading = auto_class.from_pretrained(
                folder,
                config=config,
                dtype=torch.float32,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
                trust_remote_code=trusted,
                weights_only=True,
                # Otherwise config.json or transformers itself could fetch kernels from the hub.
                attn_implementation="eager",
                use_kernels=False,
            )
        except UnpicklingError as error:
            raise UserError(
                f"The pytorch_model.bin in {folder} is damaged, or holds more than weights and "
                "could run code. Use a copy of the model with model.safetensors."
            ) from error
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=trusted)
    refuse_adapter_weights(loading["unexpected_keys"], folder)
    new = [*loading["missing_keys"], *(key[0] for key in loading["mismatched_keys"])]
    if untrained := sorted(name for name in new if not may_be_new(name)):
        raise UserError(
            f"The weights in {folder} do not fit its config.json: {listing(untrained, 3)} "
            "would be random. Use a complete model."
        )
    return model, tokenizer


def load_trained_classifier(
    folder: Path, name: object, *, permitted: bool = False
) -> tuple[Any, Any]:
    """A sequence classifier of any type, with its trained head, and its tokenizer."""
    check_head(read_json(folder / "config.json"), name)
    transformers.logging.set_verbosity_error()

    def no_new_head(weight: str) -> bool:
        if weight.split(".")[0] in HEAD_MODULES:
            raise no_head(name)
        return False

    try:
        with warnings.catch_warnings(action="ignore"):
            return load_weights(
                AutoModelForSequenceClassification,
                folder,
                may_be_new=no_new_head,
                permitted=permitted,
            )
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0][:300]
        raise UserError(
            f"transformers {transformers.__version__} cannot load {name} as a classifier of "
            f"texts. Check that its files are whole, or use another model. It says: {reason}"
        ) from error


def has_new_head(model: Any) -> bool:
    """One that was trained no longer has the biases of 0 that it was given."""
    biases = [
        weights
        for name, weights in model.named_parameters()
        if name.split(".")[0] in HEAD_MODULES and name.endswith("bias")
    ]
    return bool(biases) and not biases[-1].any()


def save_checkpoint(model: Any, tokenizer: Any, max_length: int, folder: Path) -> None:
    model.save_pretrained(folder)
    # Stock `truncation=True` then cuts where the study did.
    tokenizer.model_max_length = max_length
    tokenizer.save_pretrained(folder)
    if not tokenizer.is_fast:
        # BERTweet's tokenizer writes its merges in a form that it then misreads.
        for name in tokenizer.vocab_files_names.values():
            if (original := Path(tokenizer.name_or_path, name)).is_file():
                shutil.copyfile(original, folder / name)
    copy_code(Path(model.name_or_path), folder)


@contextmanager
def blaming_remote_code(name: object) -> Iterator[None]:
    try:
        yield
    except (UserError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # foreign code may raise anything
        raise UserError(
            f"The code of the model {name} does not work with biastrace and transformers "
            f"{transformers.__version__} ({type(error).__name__}: {error}). Use another model."
        ) from error


@contextmanager
def _trust(folder: Path, permitted: bool) -> Iterator[bool]:
    if custom_classes(folder) and (permitted or runs_remote_code(folder)):
        with blaming_remote_code(folder):
            yield True
    else:
        yield False
