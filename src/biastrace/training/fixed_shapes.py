"""Training batches of a few fixed shapes, which is what a recorded step needs.

Filler texts of weight 0 round a batch up. Texts never meet in attention, so fillers change nothing
but rounding and the draws of dropout.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from torch import Tensor

from biastrace.models.buckets import Layout
from biastrace.models.packing import PackedBatch, Tokens

_FEWEST_FILLERS = 8
_SHORTEST_ROW = 32
_FINEST_TOTAL = 128
_TOTALS_OF_A_DOUBLING = 8


def with_fillers(texts: Sequence[Tokens], *, batch_size: int, most_tokens: int) -> list[Tokens]:
    """The count of texts is fixed, and their longest and their total are rounded up.

    Both are rounded by a share of their size, which keeps the shapes few for any data.
    `most_tokens` is the longest text that the model can read.
    """
    spare = max(_FEWEST_FILLERS, batch_size // 8)
    longest = max(_SHORTEST_ROW, *map(len, texts))
    longest = min(_rounded_up(longest, _power_of_two(longest) // 2), most_tokens)
    # The filler of one token gives every batch gaps, so that none is recorded without a mask.
    used, others = sum(map(len, texts)) + longest + 1, batch_size + spare - len(texts)
    step = max(_FINEST_TOTAL, _power_of_two(used) // _TOTALS_OF_A_DOUBLING)
    rest = _rounded_up(used + others, min(step, spare * (longest - 1))) - used
    lengths = [longest, 1, *((rest + index) // others for index in range(others))]
    return [*texts, *(np.full(length, texts[0][0], np.int32) for length in lengths)]


def _power_of_two(value: int) -> int:
    return 1 << (value.bit_length() - 1)


def _rounded_up(value: int, step: int) -> int:
    return math.ceil(value / step) * step


class FixedBatch(PackedBatch):
    """Two with one `shape` differ only in the values of their `tensors`."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.texts), self.input_ids.shape[1], self.longest

    @cached_property
    def by_like_length(self) -> Layout:
        return self.in_one_bucket

    def tensors(self, heads: int) -> list[Tensor]:
        """All that a pass reads, including what a batch otherwise makes when it is asked."""
        layout = self.in_one_bucket
        (bucket,) = layout.buckets
        of_texts = [self.input_ids, self.position_ids, self.starts, self.lengths, self.bounds]
        return [*of_texts, bucket.sources, bucket.real, *layout.moves(heads), *layout.moves(1)]
