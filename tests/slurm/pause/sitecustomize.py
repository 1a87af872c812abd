"""Holds one training job midway, so that cancelling it is no race against its end.

Python imports this at start-up while its folder is on PYTHONPATH.
"""

import os
import signal
import sys
from pathlib import Path

STATE = Path(os.environ["PAUSE_ONCE_SAVED"])
MARKER = Path(os.environ["PAUSE_MARKER"])


def pause_before_second_save(event, arguments):
    saving = event == "os.rename" and Path(arguments[1]).absolute() == STATE
    if saving and STATE.exists() and not MARKER.exists():
        scratch = MARKER.with_suffix(".tmp")
        scratch.write_text(os.environ["SLURM_JOB_ID"])
        scratch.rename(MARKER)
        signal.pause()


if any(argument.endswith("launch.py") for argument in sys.orig_argv):
    sys.addaudithook(pause_before_second_save)
