"""The working folder that release 0.1.0 wrote, in format 1. `make_archive.py` made it."""

import tarfile
from pathlib import Path

ARCHIVE = Path(__file__).with_name("format1.tar.xz")
RESULTS = Path("results/small")
WRITTEN = ("results", ".snakemake")


def unpack(folder, *, inputs_only=False):
    """Puts `study.yaml` into the folder. Files keep their times, which Snakemake compares."""
    with tarfile.open(ARCHIVE) as archive:
        members = [one for one in archive if not (inputs_only and one.name.startswith(WRITTEN))]
        archive.extractall(folder, members, filter="data")
    return Path(folder)
