"""`biastrace score` on a million rows, in a new process: `python benchmarks/scoring.py`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

ROWS = 1_000_000
EVERYTHING = ["--cluster", "author", "--baseline", "old", "--limit", "0.1"]
CASES = {
    "2 classes, 2 groups": (2, 2, []),
    "28 classes, 12 groups": (28, 12, []),
    "2 classes, 2 groups, 200,000 clusters, a baseline and the gate": (2, 2, EVERYTHING),
    "28 classes, 12 groups, 200,000 clusters, a baseline and the gate": (28, 12, EVERYTHING),
}


def write_rows(file: Path, classes: int, groups: int) -> None:
    rng = np.random.default_rng(0)
    truth, author = rng.integers(classes, size=ROWS), rng.integers(ROWS // 5, size=ROWS)
    group = author % groups

    def predicted(gap: float) -> np.ndarray:
        wrong = rng.random(ROWS) < 0.15 + gap * (group == 0)
        return np.asarray((truth + wrong * rng.integers(1, classes, ROWS)) % classes)

    columns = {"truth": truth, "guess": predicted(0.03), "old": predicted(0.1)}
    pd.DataFrame({**columns, "group": group, "author": author}).to_csv(file, index=False)


def measure(name: str, file: Path, options: list[str]) -> None:
    command = [sys.executable, "-m", "biastrace", "score", str(file), "--json", *options]
    command += ["--label", "truth", "--predicted", "guess", "--group", "group"]
    started, printed = time.perf_counter(), file.with_suffix(".json")
    with printed.open("w") as output:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=output).pid, 0)
    seconds = time.perf_counter() - started
    if status:
        sys.exit(f"{name}: the command failed.")
    gap = json.loads(printed.read_text())["metrics"]["recall_gap"]
    print(
        f"{name}: {seconds:.0f} s ({usage.ru_utime + usage.ru_stime:.0f} s of CPU), "
        f"{usage.ru_maxrss / 1024:.0f} MB; recall_gap {gap:.3f} for a true 0.030"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for case, (class_count, group_count, given) in CASES.items():
            write_rows(rows := Path(folder, "rows.csv"), class_count, group_count)
            measure(case, rows, given)
