"""A head that reads first tokens needs only keys and values of the last block's other tokens."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn

from biastrace.models.attention import Pass
from biastrace.models.families import Family
from biastrace.models.packing import PackedBatch


def first_tokens(states: Tensor, batch: PackedBatch) -> Tensor:
    """[1, T, width] to [B, 1, width]."""
    return states.squeeze(0).index_select(0, batch.starts)[:, None]


@contextmanager
def skipping_other_tokens(blocks: nn.ModuleList, family: Family, this_pass: Pass) -> Iterator[None]:
    """The last block gives [B, 1, width]. Whoever reads attention weights still gets them all."""
    assert family.after_attention is not None
    batch, block = this_pass.batch, blocks[-1]

    def narrow(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return tuple(first_tokens(states, batch) for states in inputs)

    def widen(_: nn.Module, __: Any, firsts: Tensor) -> Tensor:
        states = firsts.new_zeros(batch.input_ids.shape[1], firsts.shape[-1])
        return states.index_copy_(0, batch.starts, firsts.squeeze(1))[None]

    # The code around these layers expects every token back.
    linears = []
    if not family.attention_output.startswith(family.after_attention):
        linears.append(family.attention_output)
    if not this_pass.needs_weights:
        linears.append(family.query)
        this_pass.first_tokens_only_at = len(blocks)
    with ExitStack() as hooks:
        for name in [*linears, family.after_attention]:
            hooks.enter_context(block.get_submodule(name).register_forward_pre_hook(narrow))
        for name in linears:
            hooks.enter_context(block.get_submodule(name).register_forward_hook(widen))
        yield
