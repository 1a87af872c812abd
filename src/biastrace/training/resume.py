"""Keeping a run's state, so that a retry carries on where the last attempt stopped."""

import logging
import os
import signal
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from biastrace.core.errors import UserError
from biastrace.core.files import atomic

log = logging.getLogger(__name__)


class Interrupted(UserError):
    """Training was asked to stop, and its state is saved."""


class ResumeStore:
    """`fingerprint` stands for the data, settings and code; state with another is discarded."""

    def __init__(self, path: Path, fingerprint: str) -> None:
        self.path = path
        self.fingerprint = fingerprint
        self.stop_requested = False
        self._interval = _save_interval()
        self._last_save = time.monotonic()

    def load(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        try:
            _check_content(self.path)
            saved = torch.load(self.path, map_location="cpu", weights_only=True)
            if saved["fingerprint"] == self.fingerprint:
                state: dict[str, Any] = saved["state"]
                return state
            log.info("Discarding resume state from other data, settings or code.")
        except Exception:  # torch raises many kinds for a damaged file
            log.info("Discarding resume state that cannot be read.")
        self.path.unlink()
        return None

    @property
    def due(self) -> bool:
        return self.stop_requested or time.monotonic() - self._last_save >= self._interval

    def save(self, state: dict[str, Any]) -> None:
        """Raises `Interrupted` afterwards if a stop was requested."""
        # Through a Python file, a full disk shows as the OSError that it is.
        with atomic(self.path) as scratch, scratch.open("wb") as file:
            torch.save({"fingerprint": self.fingerprint, "state": state}, file)
        self._last_save = time.monotonic()
        if self.stop_requested:
            raise Interrupted(
                f"Training was stopped by a signal. Its state is in {self.path}, "
                "and the next attempt carries on from there."
            )

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """The handler only sets a flag, so a second signal cannot break into a save."""

        def request_stop(*_: object) -> None:
            self.stop_requested = True

        previous = {
            number: signal.signal(number, request_stop)
            for number in (signal.SIGTERM, signal.SIGINT)
        }
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)


def _check_content(path: Path) -> None:
    """torch writes checksums but never reads them, so it would load damaged weights."""
    with zipfile.ZipFile(path) as archive:
        if (damaged := archive.testzip()) is not None:
            raise zipfile.BadZipFile(damaged)


def _save_interval() -> float:
    text = os.environ.get("BIASTRACE_SAVE_SECONDS", "300")
    try:
        return float(text)
    except ValueError:
        raise UserError(f"BIASTRACE_SAVE_SECONDS must be a number, not {text!r}.") from None
