"""Attention entropy (Attanasio et al. 2022, equations 3 to 6)."""

import torch
from torch import Tensor

from biastrace.models.packing import PackedBatch


def token_entropy(weights: Tensor, real: Tensor, *, second_softmax: bool = True) -> Tensor:
    """[B, L] entropies in nats of the head-averaged weights; 0 past a text's end."""
    shares = weights.mean(1)
    if second_softmax:
        shares = shares.masked_fill(~real[:, None, :], -torch.inf).softmax(-1)
    # The floor keeps 0·log 0, and its gradient, finite.
    return -(shares * shares.clamp_min(1e-30).log()).sum(-1) * real


class EntropyMeter:
    """An attention observer that keeps each layer's token entropies."""

    def __init__(self, batch: PackedBatch, *, second_softmax: bool = True) -> None:
        self.batch = batch
        self.second_softmax = second_softmax
        self.layers: list[Tensor] = []

    def __call__(self, layer: int, weights: Tensor) -> None:
        self.layers.append(
            token_entropy(weights, self.batch.real, second_softmax=self.second_softmax)
        )

    def per_text(self) -> Tensor:
        """[B]: the mean over a text's tokens, summed over layers."""
        return torch.stack(self.layers).sum((0, 2)) / self.batch.lengths
