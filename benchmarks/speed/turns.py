"""Running the sides of a comparison in turn, each in a process of its own.

A side keeps its process from round to round, as a job does. No side's allocator settings or
caches can help or hurt another, and a change in the machine's load meets all of them alike.
"""

import multiprocessing
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import torch


class Lap(NamedTuple):
    seconds: float
    work: float
    """How much was done, in a unit that the sides of a comparison share."""
    result: Any = None

    @property
    def pace(self) -> float:
        return self.seconds / self.work


class Turns:
    """What a side calls before and after each round."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._last: Lap | None = None
        self._started = 0.0

    def wait(self) -> None:
        """Hand in the last lap. Raises EOFError when no more are wanted."""
        self._connection.send(self._last)
        self._connection.recv()
        self._started = _now()

    def elapsed(self) -> float:
        return _now() - self._started

    def finish(self, work: float, result: Any = None, *, seconds: float | None = None) -> None:
        self._last = Lap(self.elapsed() if seconds is None else seconds, work, result)


Side = Callable[[Turns], None]


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def _serve(side: Side, connection: Connection) -> None:
    with suppress(EOFError):
        side(Turns(connection))


def take_turns(sides: Mapping[str, Side], rounds: Mapping[str, int]) -> dict[str, Sequence[Lap]]:
    """Each side's laps. The order is reversed in every other round."""
    context = multiprocessing.get_context("spawn")
    connections, processes = {}, []
    laps: dict[str, list[Lap]] = {name: [] for name in sides}
    try:
        for name, side in sides.items():
            connections[name], theirs = context.Pipe()
            processes.append(context.Process(target=_serve, args=(side, theirs), daemon=True))
            processes[-1].start()
            theirs.close()
        for connection in connections.values():
            connection.recv()
        for number in range(max(rounds.values())):
            for name in list(sides)[:: -1 if number % 2 else 1]:
                if number < rounds[name]:
                    connections[name].send(None)
                    laps[name].append(connections[name].recv())
                elif not connections[name].closed:
                    connections[name].close()
    except EOFError:
        raise SystemExit("A side of the benchmark failed; its error is above.") from None
    finally:
        for connection in connections.values():
            connection.close()
        for process in processes:
            process.join()
    return dict(laps)
