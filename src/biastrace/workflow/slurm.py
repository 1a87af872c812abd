"""What a study sets up for SLURM, where it starts and in each of its jobs."""

import os
import re
import shlex
import shutil
import signal
import sys
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from biastrace.core.files import remove, write_text
from biastrace.workflow import slurm_commands

_GPU_TYPES = ("gpu_model", "gres")
_OF_A_CLUSTER = {"slurm_partition", "slurm_account", "gpu", "constraint", "qos", *_GPU_TYPES}


def are_of_a_cluster(resource_names: Iterable[str]) -> bool:
    return not _OF_A_CLUSTER.isdisjoint(resource_names)


def without_hyphens(resources: Mapping[str, object]) -> dict[str, str]:
    """Those GPU types that have any. Our `sbatch` puts them back."""
    given = {name: str(resources.get(name)).strip("'\"") for name in _GPU_TYPES}
    return {
        name: value.replace("-", slurm_commands.HYPHEN)
        for name, value in given.items()
        if re.fullmatch(r"[\w.:]+(-[\w.:]+)+", value)
    }


def mend_commands(folder: Path) -> None:
    """For this process and those that it starts."""
    # Jobs in hidden partitions are otherwise left out, and so never seen to end.
    os.environ["SQUEUE_ALL"] = "1"
    remove(folder)
    for name in ("sbatch", "sacct"):
        if real := shutil.which(name):
            stand_in = folder.absolute() / name
            call = [sys.executable, "-I", slurm_commands.__file__, str(stand_in), real]
            write_text(f'#!/bin/sh\nexec {shlex.join(call)} "$@"\n', stand_in)
            stand_in.chmod(0o755)
    os.environ["PATH"] = os.pathsep.join([str(folder.absolute()), os.environ["PATH"]])


def pass_on_termination() -> None:
    """With `proctrack/cgroup`, SIGTERM reaches Snakemake alone, which waits for its job to end.

    Snakemake sets its own handler later, so the signal is read where Python notes every one.
    """
    noted, notes = os.pipe()
    os.set_blocking(notes, False)
    signal.set_wakeup_fd(notes)

    def watch() -> None:
        while True:
            if signal.SIGTERM in os.read(noted, 64):
                for child in psutil.Process().children(recursive=True):
                    with suppress(psutil.Error):
                        if os.environ["BIASTRACE_LAUNCH"] in child.cmdline():
                            child.terminate()

    threading.Thread(target=watch, daemon=True).start()
