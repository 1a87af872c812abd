"""How many tokens one pass takes, outside training."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch

log = logging.getLogger(__name__)

TOKENS_ON_A_CPU = 2048
# A GPU waits for launches unless passes are large, and gains nothing beyond the most.
_MOST_TOKENS = 2**16
_BYTES_OF_A_TOKEN = 2**20
_FEWEST_TOKENS = 64
Result = TypeVar("Result")


class PassSize:
    """It starts from the device's whole memory and not the free part, so that results repeat."""

    def __init__(self, device: torch.device) -> None:
        self.tokens = TOKENS_ON_A_CPU
        if device.type == "cuda":
            fit = torch.cuda.get_device_properties(device).total_memory // _BYTES_OF_A_TOKEN
            self.tokens = min(_MOST_TOKENS, 2 ** (fit.bit_length() - 1))

    def cut(self, lengths: Sequence[int], most: int = _MOST_TOKENS) -> Iterator[list[int]]:
        share = min(1, most / self.tokens)
        return (indices for indices, _ in self.map(lengths, lambda _: None, share))

    def map(
        self, lengths: Sequence[int], work: Callable[[list[int]], Result], share: float = 1
    ) -> Iterator[tuple[list[int], Result]]:
        """Indices of texts of like length, and what `work` gives for them. It may be repeated."""
        order, done = sorted(range(len(lengths)), key=lengths.__getitem__), 0

        def next_pass() -> tuple[list[int], Result]:
            end, slots = done + 1, self.tokens * share
            while end < len(order) and (end + 1 - done) * lengths[order[end]] <= slots:
                end += 1
            return order[done:end], work(order[done:end])

        while done < len(order):
            indices, result = self.fitting(next_pass)
            done += len(indices)
            yield indices, result

    def fitting(self, work: Callable[[], Result]) -> Result:
        """Starts `work` again with passes of half the size, for as long as memory runs out."""
        while True:
            try:
                return work()
            except torch.OutOfMemoryError:
                if self.tokens <= _FEWEST_TOKENS:
                    raise
            self.tokens //= 2
            log.info("Memory ran out, so a pass now takes %d tokens.", self.tokens)
