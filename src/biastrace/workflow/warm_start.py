"""Handing a job to a process that has imported the heavy libraries already.

Libraries read thread counts and other settings when they are imported. So the first job with a
given environment starts a server in it, and only jobs with the very same environment share it.
"""

import atexit
import hashlib
import json
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

FOLDER_VARIABLE = "BIASTRACE_WARM_FOLDER"
_LIFELINE = "lifeline"


def allow_warm_starts() -> bool:
    """For the jobs of this process. Their servers and workers end when it does, however it ends."""
    import shutil
    import tempfile

    if sys.platform != "linux" or os.environ.get("BIASTRACE_WARM_START") == "0":
        return False
    try:
        folder = Path(tempfile.mkdtemp(prefix="biastrace-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        os.mkfifo(folder / _LIFELINE)
        os.open(folder / _LIFELINE, os.O_RDWR)
    except OSError:
        return False
    os.environ[FOLDER_VARIABLE] = str(folder)
    return True


def run_warm(script: str, arguments: list[object], *, kind: str | None) -> int | None:
    """The exit status of the script's `run(*arguments)`, or None if the caller must run it.

    `kind` names the libraries: `model`, `table`, or None for a cold start.
    """
    # A server started in another environment would outlive its container.
    if (
        not kind
        or FOLDER_VARIABLE not in os.environ
        or os.environ.get("BIASTRACE_PYTHON", sys.executable) != sys.executable
    ):
        return None
    folder = Path(os.environ[FOLDER_VARIABLE])
    with socket.socket(socket.AF_UNIX) as server, server.makefile("rb") as replies:
        try:
            server.connect(_server_address(kind, folder))
            socket.send_fds(server, [b"."], [0, 1, 2])
            server.sendall(json.dumps([script, arguments]).encode() + b"\n")
            worker = int(replies.readline())
        except (OSError, ValueError):
            return None
        _forward_signals(worker)
        try:
            status = int(replies.readline())
        except (OSError, ValueError):  # its supervisor was killed
            _send(worker, signal.SIGKILL)
            status = -signal.SIGKILL
    if status < 0:
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    return status


def _server_address(kind: str, folder: Path) -> str:
    """Starts the server if need be. Jobs queue on its socket while it imports."""
    umask = os.umask(0)
    os.umask(umask)
    inherited = repr([sys.executable, Path.cwd(), umask, sorted(os.environ.items())])
    address = folder / f"{kind}-{hashlib.sha256(inherited.encode()).hexdigest()[:16]}"
    if not address.exists():
        import subprocess

        script = Path(__file__).with_name("warm_server.py")
        with socket.socket(socket.AF_UNIX) as listener, suppress(OSError):
            listener.bind(str(address))  # of two jobs at once, one fails here
            listener.listen()
            # In a session of its own, Ctrl-C reaches a worker once: through its launcher.
            subprocess.Popen(
                [sys.executable, "-P", script, kind, folder / _LIFELINE],
                stdin=listener.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
    return str(address)


def _forward_signals(worker: int) -> None:
    """Any other fatal signal ends the launcher, and with it the worker."""

    def suspend(*_: object) -> None:
        _send(worker, signal.SIGSTOP)
        signal.raise_signal(signal.SIGSTOP)

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGCONT):
        signal.signal(number, lambda received, _: _send(worker, received))
    signal.signal(signal.SIGTSTP, suspend)


def _send(worker: int, number: int) -> None:
    with suppress(ProcessLookupError):
        os.kill(worker, number)
