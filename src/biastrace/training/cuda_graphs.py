"""Recording the launches of some work on a GPU, so that one call repeats them all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

Recorder = Callable[[Callable[[], None]], Callable[[], None]]
"""From work to its replay, which reads and writes the very same tensors. It may run the work."""


class CudaGraphs:
    """A `Recorder`. Its graphs share their memory, since they never run at once."""

    def __init__(self, device: torch.device) -> None:
        self._stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self._generator = torch.cuda.default_generators[self._stream.device.index]

    def __call__(self, work: Callable[[], None]) -> Callable[[], None]:
        graph, untouched = torch.cuda.CUDAGraph(), self._generator.clone_state()
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream):
                # Libraries set themselves up for each stream, which a capture does not allow.
                work()
                # A capture that fails is harder to recover from than this.
                with _refusing_to_wait():
                    work()
                with torch.cuda.graph(graph, pool=self._pool, stream=self._stream):
                    work()
        except Exception:
            # The generator would otherwise stay in its state for capturing, and refuse to draw.
            self._generator.graphsafe_set_state(untouched)
            raise
        finally:
            torch.cuda.current_stream().wait_stream(self._stream)
        return graph.replay


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    usual = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(usual)
