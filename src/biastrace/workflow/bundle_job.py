"""A job of several steps. Each has a process of its own, so that no crash reaches another."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from biastrace.workflow.warm_start import allow_warm_starts

Chain = Sequence[tuple[dict[str, Any], str]]
"""Calls with their logs."""


def run_bundle(launcher: str, chains: Sequence[Chain], at_once: int) -> int:
    """The exit status. A failed step holds up only those that read its outputs."""
    # The warm server ends with this job, so it may live in the job's own environment.
    os.environ["BIASTRACE_PYTHON"] = sys.executable
    allow_warm_starts()
    stopped, running = threading.Event(), set[subprocess.Popen[str]]()

    def stop(*_: object) -> None:
        stopped.set()
        for process in list(running):
            process.terminate()

    def succeeds(call: dict[str, Any], log: Path) -> bool:
        log.parent.mkdir(parents=True, exist_ok=True)
        log.unlink(missing_ok=True)
        command = [sys.executable, "-P", launcher, str(log)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as process:
            running.add(process)
            process.communicate(json.dumps(call))
            running.remove(process)
        return process.returncode == 0

    def failures(chain: Chain) -> set[str]:
        failed = set[str]()
        for call, log in chain:
            is_held_up = stopped.is_set() or not failed.isdisjoint(call["input_records"])
            if is_held_up or not succeeds(call, Path(log)):
                failed.add(call["record"])
        return failed

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    with ThreadPoolExecutor(at_once) as pool:
        return int(any(list(pool.map(failures, chains))))
