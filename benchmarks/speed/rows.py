"""A row of the benchmark's table, from the laps of its sides."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from biastrace.models.pretrained import read_shape
from speed.setting import Setting
from speed.training import useful_flops
from speed.turns import Lap

PADDED = "padded to 120, eager attention, fp32"


class Row(NamedTuple):
    work: str
    baseline: str
    values: Sequence[float]
    """One for each round; none if the hardware cannot run it."""
    target: float
    unit: str = "×"
    at_most: bool = False
    detail: str = ""


def speed_up(
    work: str, baseline: str, ours: Sequence[Lap], theirs: Sequence[Lap], target: float, unit: str
) -> Row:
    ratios = [other.pace / one.pace for one, other in zip(ours, theirs, strict=False)]
    rates = [np.median([1 / lap.pace for lap in laps[: len(ratios)]]) for laps in (ours, theirs)]
    one, other = (f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}" for rate in rates)
    return Row(work, baseline, ratios, target, detail=f"{one} against {other} {unit}/s")


def share_of_peak(
    setting: Setting,
    ours: Sequence[Lap],
    peaks: Sequence[Lap],
    target: float,
    *,
    with_entropy: bool,
) -> Row:
    shape = read_shape(setting.folder, setting.model)
    flops = [useful_flops(shape, lap.result, with_entropy=with_entropy) for lap in ours]
    rates = np.array(flops) / [lap.seconds for lap in ours]
    peak = np.array([1 / lap.pace for lap in peaks])
    detail = f"{np.median(rates) / 1e9:,.0f} against {np.median(peak) / 1e9:,.0f} GFLOP/s"
    baseline = f"the fastest {setting.precision} matrix product"
    return Row("Its useful FLOPs", baseline, 100 * rates / peak, target, "%", detail=detail)
