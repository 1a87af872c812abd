"""A stock sequence classifier, run on packed batches."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from biastrace.errors import UserError, listing
from biastrace.models.attention import SEAM, AttentionObserver, Pass
from biastrace.models.device import resolve_precision
from biastrace.models.families import family_of, shape_of
from biastrace.models.packing import PackedBatch, Tokens, by_length, pack
from biastrace.study.training import Precision

HiddenObserver = Callable[[int, Tensor], None]
"""Called with the layer, 0 for the embeddings, and its [T, width] states."""

_TEXTS_PER_TOKENIZER_CALL = 4096


class Classifier:
    def __init__(
        self, model: Any, tokenizer: Any, *, max_length: int, precision: Precision
    ) -> None:
        config = model.config.to_dict()
        family = family_of(config, model.name_or_path)
        model.set_attn_implementation(SEAM)
        self.model = model
        self.tokenizer = tokenizer
        self.max_length = max_length
        self.shape = shape_of(config, model.name_or_path)
        self.device: torch.device = model.device
        self.precision = resolve_precision(precision, self.device, self.shape.width)
        self._first_position = family.first_position(config)
        self._blocks = model.base_model.get_submodule(family.blocks)
        self._after_last_attention = self._blocks[-1].get_submodule(family.after_attention)

    @classmethod
    def load(
        cls,
        folder: Path,
        *,
        device: torch.device,
        max_length: int,
        precision: Precision,
        new_labels: Sequence[str] | None = None,
    ) -> Self:
        """With `new_labels`, the encoder gets a fresh head, drawn from torch's global stream."""
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        config = AutoConfig.from_pretrained(folder)
        if new_labels is not None:
            config.id2label = dict(enumerate(new_labels))
            config.label2id = {label: index for index, label in enumerate(new_labels)}
            config.problem_type = "single_label_classification"
        model, loading = AutoModelForSequenceClassification.from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            ignore_mismatched_sizes=new_labels is not None,
            output_loading_info=True,
        )
        untrained = sorted(
            name
            for name in [*loading["missing_keys"], *(key[0] for key in loading["mismatched_keys"])]
            if new_labels is None or not ("classifier" in name or "pooler" in name)
        )
        if untrained:
            raise UserError(
                f"The weights in {folder} do not fit its config.json: {listing(untrained, 3)} "
                "would be random. Use a complete model."
            )
        if new_labels is not None:
            _reset_head(model)
        tokenizer = AutoTokenizer.from_pretrained(folder)
        return cls(model.to(device), tokenizer, max_length=max_length, precision=precision)

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        # Stock `truncation=True` then cuts where training did.
        self.tokenizer.model_max_length = self.max_length
        self.tokenizer.save_pretrained(folder)

    @property
    def labels(self) -> list[str]:
        names = self.model.config.id2label
        return [names[index] for index in range(len(names))]

    def encode(self, texts: Sequence[str]) -> list[Tokens]:
        encoded: list[Tokens] = []
        for start in range(0, len(texts), _TEXTS_PER_TOKENIZER_CALL):
            chunk = list(texts[start : start + _TEXTS_PER_TOKENIZER_CALL])
            ids = self.tokenizer(chunk, truncation=True, max_length=self.max_length)["input_ids"]
            encoded.extend(np.array(tokens, dtype=np.int32) for tokens in ids)
        return encoded

    def pack(self, texts: Sequence[Tokens]) -> PackedBatch:
        return pack(texts, first_position=self._first_position, device=self.device)

    def batches(self, texts: Sequence[Tokens]) -> Iterator[tuple[list[int], PackedBatch]]:
        """Batches for evaluation, each with the indices of its texts."""
        for indices in by_length(texts):
            yield indices, self.pack([texts[index] for index in indices])

    def logits(
        self,
        batch: PackedBatch,
        *,
        head_mask: Tensor | None = None,
        on_attention: AttentionObserver | None = None,
        on_hidden: HiddenObserver | None = None,
    ) -> Tensor:
        """[B, classes] float32 logits."""

        def first_tokens(states: Tensor) -> Tensor:
            return states[0].index_select(0, batch.starts)[:, None]

        def narrow(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            return tuple(first_tokens(states) for states in inputs)

        def enter_head(_: nn.Module, __: Any, states: Tensor) -> Tensor:
            # bf16 logits have so few values that ties would distort AUCs.
            torch.set_autocast_enabled(self.device.type, False)
            return (first_tokens(states) if on_hidden else states).float()

        this_pass = Pass(batch=batch, head_mask=head_mask, on_attention=on_attention)
        with ExitStack() as stack:
            if on_hidden:
                self._observe_hidden(on_hidden, stack)
            else:
                # The head reads first tokens alone, so the last block can drop the others early.
                stack.enter_context(self._after_last_attention.register_forward_pre_hook(narrow))
            stack.enter_context(self._blocks[-1].register_forward_hook(enter_head))
            stack.enter_context(
                torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")
            )
            logits: Tensor = self.model(
                input_ids=batch.input_ids,
                position_ids=batch.position_ids,
                biastrace_pass=this_pass,
            ).logits
        if this_pass.layers_done != self.shape.layers:
            raise UserError(
                f"The attention of {self.model.name_or_path} bypasses biastrace under "
                f"transformers {transformers.__version__}. Install the version in the lock file."
            )
        return logits

    def _observe_hidden(self, observer: HiddenObserver, stack: ExitStack) -> None:
        for layer, module in enumerate([self.model.base_model.embeddings, *self._blocks]):

            def report(_: nn.Module, __: Any, states: Tensor, layer: int = layer) -> None:
                observer(layer, states[0])

            stack.enter_context(module.register_forward_hook(report))

    @torch.inference_mode()
    def probabilities(
        self, texts: Sequence[Tokens], *, head_mask: Tensor | None = None
    ) -> NDArray[np.float64]:
        """In double precision, where confident predictions do not all round to 1."""
        self.model.eval()
        logits = torch.empty(len(texts), len(self.labels), device=self.device)
        for indices, batch in self.batches(texts):
            logits[indices] = self.logits(batch, head_mask=head_mask)
        if not logits.isfinite().all():
            raise UserError(
                f"The model {self.model.name_or_path} gives logits that are not numbers. "
                "Train it with a lower `learning_rate`, or with `precision: fp32`."
            )
        return logits.cpu().double().softmax(-1).numpy()


def _reset_head(model: Any) -> None:
    """A model that was a classifier before must not pass its old classes on to the new ones."""
    for module in model.classifier.modules():
        if isinstance(module, nn.Linear):
            nn.init.normal_(module.weight, std=model.config.initializer_range)
            nn.init.zeros_(module.bias)
