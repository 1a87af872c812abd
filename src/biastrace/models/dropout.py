"""Dropout whose masks come from NumPy, which draws them several times as fast on a CPU."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_LEVELS = 2**16


def dropout(values: Tensor, rate: float) -> Tensor:
    if values.device.type != "cpu" or not 0 < rate < 0.99:
        return functional.dropout(values, rate)
    return values * _factors(values.shape, rate).to(values.dtype)


def attention_dropout(weights: Tensor, rate: float) -> Tensor:
    """For [b, heads, queries, keys]. A first token's mask is the same with or without the rest.

    EAR needs every query of the last layer and other methods do not, yet they share their masks.
    """
    return dropout(weights.movedim(2, 0), rate).movedim(0, 2)


def _factors(shape: Sequence[int], rate: float) -> Tensor:
    """0 or 1 / (1 − rate), with the rate rounded to 16 bits. Seeded from torch's global stream."""
    size, dropped = math.prod(shape), round(rate * _LEVELS)
    stream = np.random.SFC64(int(torch.randint(2**62, ())))
    draws = stream.random_raw(-(-size // 4)).view(np.uint16)[:size]
    factors = (draws >= dropped).view(np.uint8).astype(np.float32)
    factors *= _LEVELS / (_LEVELS - dropped)
    return torch.from_numpy(factors.reshape(shape))


class _Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p) if self.training else input


def replace_dropout(model: nn.Module) -> None:
    """These modules hold no weights, so a saved model is a stock one still."""
    for name, module in list(model.named_modules()):
        if type(module) is nn.Dropout:
            model.set_submodule(name, _Dropout(module.p).train(module.training))
