"""The one function through which every model attends.

The model sees a batch as a single sequence, so its linear layers work on real tokens alone.
Only here do the texts get their own rows back, and only here are weights read or heads removed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface

from biastrace.models.packing import PackedBatch
from biastrace.models.reserved_tokens import ReservedTokens

SEAM = "biastrace"

AttentionObserver = Callable[[int, Tensor], None]
"""Called with the layer, from 1, and its [B, heads, L, L] float32 weights before dropout."""


@dataclass(kw_only=True)
class Pass:
    """One forward pass, as the seam sees it."""

    batch: PackedBatch
    head_mask: Tensor | None = None  # [layers, heads] or [layers, T, heads]; 0 removes a head
    reserved: ReservedTokens | None = None
    on_attention: AttentionObserver | None = None
    layers_done: int = 0


def packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    biastrace_pass: Pass,
    scaling: float,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """From [1, heads, T, d] inputs to the [1, T, heads, d] output that transformers expects."""
    batch, layer = biastrace_pass.batch, biastrace_pass.layers_done
    biastrace_pass.layers_done += 1
    query, key, value = (
        batch.by_text(states[0].transpose(0, 1)).transpose(1, 2) for states in (query, key, value)
    )
    visible = batch.real[:, None, None, :]
    if sliding_window:
        visible = visible & batch.closer_than(sliding_window)
    if biastrace_pass.reserved:
        allowed = visible & ~biastrace_pass.reserved.hidden_keys(batch, layer + 1, query.shape[1])
        # A token whose window holds no reserved token must still attend to something.
        visible = allowed.where(allowed.any(-1, keepdim=True), visible)

    # A CPU has no fused kernel with dropout, and one code path gives all methods the same masks.
    if biastrace_pass.on_attention or (dropout and query.device.type == "cpu"):
        scores = (query * scaling) @ key.transpose(2, 3)
        weights = scores.masked_fill_(~visible, -torch.inf).softmax(-1, dtype=torch.float32)
        if biastrace_pass.on_attention:
            biastrace_pass.on_attention(layer + 1, weights)
        output = functional.dropout(weights, dropout).to(value.dtype) @ value
    else:
        output = functional.scaled_dot_product_attention(
            query, key, value, attn_mask=visible, dropout_p=dropout, scale=scaling
        )

    output = batch.repack(output.transpose(1, 2))
    if biastrace_pass.head_mask is not None:
        # The output is linear in the weights, so this equals setting them to 0.
        output = output * biastrace_pass.head_mask[layer, ..., None].to(output.dtype)
    return output[None], None


AttentionInterface.register(SEAM, packed_attention)
