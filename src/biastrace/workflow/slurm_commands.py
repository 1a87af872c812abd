"""Stands between Snakemake's SLURM plugin and SLURM's commands, where the two misread each other.

`slurm.py` puts this script on the PATH of a study as `sbatch` and `sacct`. It runs for each call of
theirs, so it imports nothing but the standard library.
"""

import re
import subprocess
import sys
import time
from pathlib import Path

HYPHEN = "_HYPHEN_"
"""Stands for one in a GPU's type, which the plugin would refuse."""
_QUEUE_IS_FULL = re.compile(r"(Max|Grp)SubmitJob")
_SECONDS_BETWEEN_TRIES = 30
_TRIES_WITHOUT_JOBS = 10


def sacct(command: list[str], _: Path) -> int:
    """The plugin does not know the state "CANCELLED by 1234", and would wait for that job."""
    done = subprocess.run(command, stdout=subprocess.PIPE)
    sys.stdout.buffer.write(re.sub(rb"\bCANCELLED by \d+", b"CANCELLED", done.stdout))
    return done.returncode


def sbatch(command: list[str], folder: Path) -> int:
    """Waits while a limit on submitted jobs is reached, which would use up a job's retries."""
    command = [
        part.replace(HYPHEN, "-") if part.startswith(("--gpus=", "--gres=")) else part
        for part in command
    ]
    script = sys.stdin.read() if "/dev/stdin" in command else ""
    interrupted, tries_left = folder / "interrupted", _TRIES_WITHOUT_JOBS
    try:
        while not interrupted.exists():
            done = subprocess.run(command, input=script, capture_output=True, text=True)
            if done.returncode and _QUEUE_IS_FULL.search(done.stderr):
                # With none of the user's jobs to end, the limit may never give way.
                tries_left = _TRIES_WITHOUT_JOBS if _has_jobs() else tries_left - 1
                if tries_left:
                    time.sleep(_SECONDS_BETWEEN_TRIES)
                    continue
            sys.stdout.write(done.stdout)
            sys.stderr.write(done.stderr)
            return done.returncode
    except KeyboardInterrupt:
        # The plugin still works off its backlog, whose jobs nobody would cancel.
        interrupted.touch()
    sys.stderr.write("The study was interrupted.\n")
    return 1


def _has_jobs() -> bool:
    return bool(subprocess.run(["squeue", "--me", "--noheader"], capture_output=True).stdout)


if __name__ == "__main__":
    stand_in, *real = sys.argv[1:]
    sys.exit({"sacct": sacct, "sbatch": sbatch}[Path(stand_in).name](real, Path(stand_in).parent))
