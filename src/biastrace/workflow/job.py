"""What a script is handed, and how its messages and failures reach the user."""

import errno
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from biastrace.core.errors import UserError

ERROR_PREFIX = "biastrace: error: "
_NO_SPACE_CODES = (errno.ENOSPC, errno.EDQUOT)
_NO_SPACE_WORDS = ("No space left on device", "Disk quota exceeded")


class Files:
    """A job's named inputs or outputs."""

    def __init__(self, paths: Mapping[str, Sequence[str]]) -> None:
        self._paths = paths

    def __getitem__(self, name: str) -> Path:
        (path,) = self.all(name)
        return path

    def all(self, name: str) -> list[Path]:
        return [Path(path) for path in self._paths.get(name, ())]

    def models(self) -> dict[str, Path]:
        """The inputs named `model_<role>`, by role."""
        names = [name for name in self._paths if name.startswith("model_")]
        return {name.removeprefix("model_"): self[name] for name in names}


@dataclass(frozen=True, kw_only=True)
class Job:
    settings: dict[str, Any]
    code: str
    inputs: Files
    outputs: Files
    threads: int
    gpu_requested: bool
    downloads: Path
    version: str


def run_logged(work: Callable[[], None], log_file: Path) -> int:
    """Do the work and return an exit status. Tracebacks go to the log file alone."""
    to_terminal = logging.StreamHandler()
    to_terminal.setLevel(logging.WARNING)
    log = logging.getLogger("biastrace")
    log.setLevel(logging.INFO)
    log.addHandler(to_terminal)
    # On a full disk the log cannot be written either; the terminal still gets the message.
    logging.raiseExceptions = False
    try:
        log.addHandler(logging.FileHandler(log_file, encoding="utf-8"))
        work()
    except UserError as error:
        log.error(f"{ERROR_PREFIX}{error}")
    except Exception as error:
        log.info("The job failed.", exc_info=True)
        log.error(f"{ERROR_PREFIX}{_explain(error, log_file)}")
    else:
        return 0
    return 1


def _explain(error: Exception, log_file: Path) -> str:
    if _is_full_disk(error):
        return (
            "The disk is full, or its quota is used up. Nothing half-written was kept. "
            "Free some space and run the study again; finished steps are not repeated."
        )
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return "The job ran out of memory. Lower `train.micro_batch_size` or `train.max_length`."
    return f"{type(error).__name__}: {error} (the traceback is in {log_file})"


def _is_full_disk(error: BaseException | None) -> bool:
    # safetensors and torch wrap the system's error in their own.
    while error is not None:
        if getattr(error, "errno", None) in _NO_SPACE_CODES:
            return True
        if any(words in str(error) for words in _NO_SPACE_WORDS):
            return True
        error = error.__cause__ or error.__context__
    return False
