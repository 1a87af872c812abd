"""`PYTHONPATH=benchmarks python -m calibration [TRIALS [WORD ...]]` prints a Markdown table."""

import sys

import numpy as np

from calibration.scenarios import SCENARIOS, measure


def percent(share: float) -> str:
    return "" if np.isnan(share) else f"{share:.1%}"


def main(count: str = "500", *words: str) -> None:
    print("| Question | Simulated | False alarms | Power | Coverage | Width |")
    print("| --- | --- | ---: | ---: | ---: | ---: |")
    for name in SCENARIOS:
        if not words or any(word in name for word in words):
            for question, *shares, width in measure(name, int(count)):
                cells = [question, name.partition(": ")[2], *map(percent, shares)]
                print("| " + " | ".join([*cells, f"{width:.3f}"]) + " |", flush=True)


main(*sys.argv[1:])
