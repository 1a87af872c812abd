"""Several texts as one sequence of real tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Tokens = NDArray[np.int32]
TOKENS_PER_PASS = 2048


@dataclass(frozen=True, kw_only=True)
class PackedBatch:
    """T tokens of B texts, the longest of which has L."""

    texts: Sequence[Tokens]
    input_ids: Tensor  # [1, T]
    position_ids: Tensor  # [1, T]
    starts: Tensor  # [B], each text's first token
    lengths: Tensor  # [B]
    real: Tensor  # [B, L], false where a text has ended
    sources: Tensor  # [B·L], the token that fills each slot
    slots: Tensor  # [T], the slot of each token

    def by_text(self, packed: Tensor) -> Tensor:
        """[T, ...] to [B, L, ...]. Slots past a text's end repeat a token and must be masked."""
        return packed.index_select(0, self.sources).view(*self.real.shape, *packed.shape[1:])

    def repack(self, by_text: Tensor) -> Tensor:
        """[B, L, ...] to [T, ...]."""
        return by_text.flatten(0, 1).index_select(0, self.slots)

    def closer_than(self, distance: int) -> Tensor:
        """[B, 1, L, L]. By position, so that tokens left out of a text still count."""
        places = self.by_text(self.position_ids[0])
        queries, keys = places[:, None, :, None], places[:, None, None, :]
        return (queries - distance < keys) & (keys < queries + distance)

    def mean_by_text(self, packed: Tensor) -> Tensor:
        """[T, width] to [B, width]."""
        return (self.by_text(packed) * self.real[..., None]).sum(1) / self.lengths[:, None]


def pack(
    texts: Sequence[Tokens],
    *,
    first_position: int,
    device: torch.device,
    positions: Sequence[NDArray[np.int64]] | None = None,
) -> PackedBatch:
    """`positions`, counted from 0, are for texts with tokens left out."""
    lengths = np.array([len(tokens) for tokens in texts])
    starts = lengths.cumsum() - lengths
    offsets = np.arange(lengths.max())
    real = offsets < lengths[:, None]

    places = real.nonzero()[1] if positions is None else np.concatenate(positions)

    def tensor(array: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(array).to(device, non_blocking=True)

    return PackedBatch(
        texts=texts,
        input_ids=tensor(np.concatenate(texts).astype(np.int64))[None],
        position_ids=tensor(places + first_position)[None],
        starts=tensor(starts),
        lengths=tensor(lengths),
        real=tensor(real),
        sources=tensor((starts[:, None] + offsets * real).ravel()),
        slots=tensor(np.flatnonzero(real)),
    )


def by_length(texts: Sequence[Tokens], budget: int = TOKENS_PER_PASS) -> Iterator[list[int]]:
    """Indices of texts of like length, in batches of at most `budget` slots. Not for training."""
    batch: list[int] = []
    for index in sorted(range(len(texts)), key=lambda i: len(texts[i])):
        if batch and (len(batch) + 1) * len(texts[index]) > budget:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch
