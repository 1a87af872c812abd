"""Linear layers that predict through oneDNN on a CPU.

torch multiplies float32 matrices with MKL, which on AMD processors runs at half of oneDNN's speed.
"""

import platform
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

# Below this, setting up a kernel for each new shape costs more than the kernel saves.
_FEWEST_WEIGHTS = 2**16


def _product(states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    found: Tensor = torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")
    return found


@cache
def has_onednn() -> bool:
    """The operator is the one that `torch.compile` emits, and no promise of torch's: so try it."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    states, bias = torch.arange(6.0).view(1, 2, 3), torch.ones(2)
    try:
        return torch.equal(_product(states, states[0], bias), states @ states[0].T + bias)
    except (AttributeError, RuntimeError):
        return False


class _FrozenProduct(torch.autograd.Function):
    """With a gradient for the states alone, which is all that a trace needs."""

    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(weight)
        return _product(states, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _product(gradient.contiguous(), context.saved_tensors[0].T, None), None, None


class _Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        is_plain = input.is_cpu and input.dtype == torch.float32 and input.numel()
        if not is_plain or torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        if not torch.is_grad_enabled():
            return _product(input.contiguous(), self.weight, self.bias)
        if any(weights.requires_grad for weights in self.parameters()):
            return super().forward(input)
        apply: Callable[..., Tensor] = _FrozenProduct.apply
        return apply(input.contiguous(), self.weight, self.bias)


def use_onednn(model: nn.Module) -> None:
    """The layers keep their weights and hooks, and work as before wherever those are trained."""
    if has_onednn():
        for module in model.modules():
            if type(module) is nn.Linear and module.weight.numel() >= _FEWEST_WEIGHTS:
                module.__class__ = _Linear
