"""Packed tokens laid out with a row for each text, as attention needs them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from biastrace.models.device import to_device

Indices = NDArray[np.int64]
# What one more bucket costs a CPU in calls, in pairs of tokens that it could attend over instead.
_COST_OF_A_BUCKET = 2000


@dataclass(frozen=True, kw_only=True)
class Bucket:
    """b texts, each in a row of L slots. Slots past a text's end repeat a token."""

    sources: Tensor  # [b, L], the token that fills each slot
    real: Tensor  # [b, L], false where a text has ended
    has_gaps: bool

    def by_text(self, packed: Tensor) -> Tensor:
        """[T, ...] to [b, L, ...]."""
        slots = packed.index_select(0, self.sources.flatten())
        return slots.view(*self.real.shape, *packed.shape[1:])


class Layout:
    """A batch's texts, dealt to buckets."""

    def __init__(self, lengths: Indices, groups: Sequence[Indices], device: torch.device) -> None:
        self._device = device
        starts = lengths.cumsum() - lengths
        self._real = [np.arange(lengths[texts].max()) < lengths[texts, None] for texts in groups]
        self._sources = [
            starts[texts, None] + np.arange(real.shape[1]) * real
            for texts, real in zip(groups, self._real, strict=True)
        ]
        self.buckets = [
            Bucket(
                sources=to_device(sources, device),
                real=to_device(real, device),
                has_gaps=not real.all(),
            )
            for sources, real in zip(self._sources, self._real, strict=True)
        ]
        self._moves: dict[int, tuple[Tensor, Tensor]] = {}

    def spread(self, packed: Tensor) -> list[Tensor]:
        """[T, heads, d] to [b, heads, L, d] for each bucket. Gaps must not reach the loss."""
        _, heads, width = packed.shape
        flat = packed.reshape(-1, width)
        slots = _Spread.apply(flat, *self.moves(heads))  # type: ignore[no-untyped-call]
        parts = slots.split([real.size * heads for real in self._real])
        return [
            part.view(len(real), heads, -1, width)
            for part, real in zip(parts, self._real, strict=True)
        ]

    def collect(self, by_bucket: Sequence[Tensor]) -> Tensor:
        """[b, heads, L, d] for each bucket to [T, heads, d]."""
        _, heads, _, width = by_bucket[0].shape
        parts = [part.reshape(-1, width) for part in by_bucket]
        slots = torch.cat(parts) if len(parts) > 1 else parts[0]
        return slots.index_select(0, self.moves(heads)[1]).view(-1, heads, width)

    def moves(self, heads: int) -> tuple[Tensor, Tensor]:
        """The token and head of each slot, and the slot of each token and head."""
        if heads not in self._moves:
            sources = np.concatenate(
                [(s[:, None] * heads + np.arange(heads)[:, None]).ravel() for s in self._sources]
            )
            real = np.concatenate([r[:, None].repeat(heads, 1).ravel() for r in self._real])
            slots = np.empty(real.sum(), np.int64)
            slots[sources[real]] = np.flatnonzero(real)
            self._moves[heads] = to_device(sources, self._device), to_device(slots, self._device)
        return self._moves[heads]


class _Spread(torch.autograd.Function):
    """Gaps have no gradient, so the way back is a copy and not a sum."""

    @staticmethod
    def forward(context: Any, packed: Tensor, sources: Tensor, slots: Tensor) -> Tensor:
        context.slots = slots
        return packed.index_select(0, sources)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient.index_select(0, context.slots), None, None


def of_like_length(lengths: Indices) -> Iterator[Indices]:
    """Groups of texts, cut wherever a bucket of their own saves the shorter ones enough gaps."""
    waiting = [np.argsort(lengths, kind="stable")]
    while waiting:
        texts = waiting.pop()
        pairs = lengths[texts] ** 2
        saved = (pairs[-1] - pairs) * np.arange(1, len(texts) + 1)
        if saved.max() > _COST_OF_A_BUCKET:
            waiting += np.split(texts, [saved.argmax() + 1])
        else:
            yield texts
