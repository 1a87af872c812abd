"""Attention entropy (Attanasio et al. 2022, equations 3 to 6)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from biastrace.models.buckets import Layout
from biastrace.models.packing import PackedBatch


def token_entropy(weights: Tensor, real: Tensor, *, second_softmax: bool = True) -> Tensor:
    """[B, L] entropies in nats of the head-averaged weights; 0 past a text's end."""
    shares = weights.mean(1)
    if second_softmax:
        shares = shares.masked_fill(~real[:, None, :], -torch.inf).softmax(-1)
    # The floor keeps 0·log 0, and its gradient, finite.
    return -(shares * shares.clamp_min(1e-30).log()).sum(-1) * real


class EntropyMeter:
    """The token entropies of each layer of one pass."""

    def __init__(self, batch: PackedBatch, *, second_softmax: bool = True) -> None:
        self.batch = batch
        self.second_softmax = second_softmax
        self._layers: list[Tensor] = []

    def add_layer(self, layout: Layout, weights: Sequence[Tensor]) -> None:
        by_bucket = [
            token_entropy(part, bucket.real, second_softmax=self.second_softmax)[:, None, :, None]
            for part, bucket in zip(weights, layout.buckets, strict=True)
        ]
        self._layers.append(layout.collect(by_bucket).flatten())

    def per_token(self) -> Tensor:
        """[layers, T]."""
        return torch.stack(self._layers)

    def per_text(self) -> Tensor:
        """[B]: the mean over a text's tokens, summed over layers."""
        return self.batch.mean_by_text(self.per_token().sum(0)[:, None]).flatten()
