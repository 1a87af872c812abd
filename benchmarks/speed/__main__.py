"""Prints a Markdown table. Names on the command line choose among the comparisons."""

import platform
import re
import sys
from pathlib import Path

import numpy as np
import torch
import transformers

from biastrace.core.errors import UserError, listing
from biastrace.models.device import describe
from speed.comparisons import COMPARISONS
from speed.rows import Row
from speed.setting import DEVICE, THREADS


def cells(row: Row) -> list[str]:
    target = f"{'≤' if row.at_most else '≥'} {row.target:g}{row.unit}"
    if not len(row.values):
        return [row.work, row.baseline, target, "not measured", row.detail]
    form = "{:.1f}" if row.unit == "%" else "{:.2f}"
    low, median, high = np.quantile(row.values, [0, 0.5, 1])
    measured = form.format(median) + row.unit
    if len(row.values) > 1:
        measured += f" ({form} to {form})".format(low, high)
    if median > row.target if row.at_most else median < row.target:
        measured += ", **missed**"
    return [row.work, row.baseline, target, measured, row.detail]


def hardware() -> str:
    if DEVICE.type == "cuda":
        return describe(DEVICE)
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{names[0] if names else platform.machine()}, {torch.backends.cpu.get_cpu_capability()}"


def main(names: list[str]) -> None:
    if unknown := set(names) - set(COMPARISONS):
        sys.exit(f"There is no comparison {listing(unknown)}. Choose from {listing(COMPARISONS)}.")
    versions = f"torch {torch.__version__}, transformers {transformers.__version__}"
    print(f"{hardware()}, {THREADS} threads, Python {platform.python_version()}, {versions}\n")
    print("| Work | Baseline | Target | Median (range) | Ours against the baseline |")
    print("| --- | --- | --- | --- | --- |", flush=True)
    of_device = [name for name in COMPARISONS if (name == "gpu") == (DEVICE.type == "cuda")]
    for name in names or of_device:
        for row in COMPARISONS[name]():
            print(f"| {' | '.join(cells(row))} |", flush=True)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except UserError as error:
        sys.exit(str(error))
