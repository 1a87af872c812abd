"""Fused attention over packed texts of different lengths, on a GPU."""

import logging
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

log = logging.getLogger(__name__)


def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    bounds: Tensor,
    longest: int,
    scaling: float,
    dropout: float,
) -> Tensor:
    """[T, heads, d] in and out. `bounds` holds each text's first token, then T, as int32."""
    # The kernel of torch's `varlen_attn`, which does not pass dropout on.
    output: Tensor = torch.ops.aten._flash_attention_forward(
        query, key, value, bounds, bounds, longest, longest, dropout, False, False, scale=scaling
    )[0]
    return output


def can_flash(query: Tensor, key: Tensor, value: Tensor) -> bool:
    in_bf16 = all(states.dtype == torch.bfloat16 for states in (query, key, value))
    return in_bf16 and query.is_cuda and kernel_is_right(query.device, query.shape[-1])


@cache
def kernel_is_right(device: torch.device, head_width: int) -> bool:
    """Cards and builds differ in what they support, so the kernel is tried before it is trusted."""
    try:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast("cuda", enabled=False),
        ):
            right = _agrees_with_plain_attention(device, head_width)
    except (RuntimeError, AttributeError) as error:
        log.info("Variable-length attention is not available: %s", error)
        return False
    if not right:
        log.warning("Variable-length attention gives wrong results here, and is not used.")
    return right


def _agrees_with_plain_attention(device: torch.device, head_width: int) -> bool:
    lengths, scaling = [5, 1, 70, 20], 0.7 / head_width**0.5
    drawn = torch.randn(4, 96, 2, head_width, generator=torch.Generator().manual_seed(0))
    *given, upstream = drawn.to(device, torch.bfloat16)
    states = [one.clone().requires_grad_() for one in given]
    bounds = torch.tensor([0, *lengths]).cumsum(0).to(device, torch.int32)
    found = flash_attention(*states, bounds=bounds, longest=70, scaling=scaling, dropout=0.0)
    by_text = zip(*(one.float().transpose(0, 1).split(lengths, 1) for one in states), strict=True)
    alone = [functional.scaled_dot_product_attention(q, k, v, scale=scaling) for q, k, v in by_text]
    results = [
        torch.stack([output, *torch.autograd.grad(output, states, upstream)]).float()
        for output in (found, torch.cat(alone, 1).transpose(0, 1).bfloat16())
    ]
    return results[0].allclose(results[1], rtol=0.05, atol=0.05)
