"""How far the study of this process has come. The Snakefile tells `CURRENT` what happens."""

from __future__ import annotations

import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from biastrace.workflow.schedule import Schedule
    from biastrace.workflow.steps import Task


@dataclass
class Current:
    schedule: Schedule | None = None
    started: float | None = None
    """When its checks had passed."""
    errors: list[str] = field(default_factory=list)


CURRENT = Current()


class Progress:
    """By the steps' records, which also show what is done within a job that is still running."""

    def __init__(self, schedule: Schedule, started: float) -> None:
        self._schedule, self._started = schedule, started
        self._open = defaultdict(list)
        for task in schedule.tasks.values():
            if task.run and task.name in schedule.pending:
                self._open[task.run].append(task)
        self.total, self._last_finish = len(self._open), started

    def count_done(self) -> int:
        for run, tasks in list(self._open.items()):
            while tasks and self._is_done(tasks[0]):
                del tasks[0]
            if not tasks:
                del self._open[run]
                self._last_finish = time.time()
        return self.total - len(self._open)

    def seconds_left(self) -> float | None:
        """At the pace so far. None before the first run ends."""
        if not (done := self.total - len(self._open)):
            return None
        end = self._started + (self._last_finish - self._started) * self.total / done
        return max(0.0, end - time.time())

    def _is_done(self, task: Task) -> bool:
        with suppress(OSError):
            if (self._schedule.plan.root / task.record).stat().st_mtime >= self._started:
                return True
        return Path(self._schedule.flag(task)).exists()
