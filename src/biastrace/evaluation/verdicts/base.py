"""One row of the `verdicts` table, and how its word and sentence are chosen."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Self, TypeVar

import numpy as np
import pandas as pd

from biastrace.evaluation.arms import Arm
from biastrace.stats.spread import LEVEL, Spread

FOUND, NOT_FOUND = "found", "not_found"
TOO_FEW_SEEDS, TOO_FEW_ROWS = "too_few_seeds", "too_few_rows"
WIDEST_MARGIN = 0.1
"""An interval that reaches further than this from a rate is too wide to report as not found."""
_MOST_SEEDS = 200
_USUAL_SEEDS = (5, 10, 30, 100)
_WHOLE_NUMBERS = ("seed", "layer", "head")
_NUMBERS = ("estimate", "low", "high", "p_value", "chance", "paper_p_value")

Value = TypeVar("Value")


@dataclass(frozen=True, kw_only=True)
class Verdict:
    question: str
    model: str | None = None
    variant: str | None = None
    method: str | None = None
    seed: int | None = None
    set: str | None = None
    layer: int | None = None
    head: int | None = None
    label: str | None = None
    metric: str
    estimate: float = np.nan
    low: float = np.nan
    high: float = np.nan
    p_value: float = np.nan
    verdict: str = NOT_FOUND
    sentence: str = ""
    against: str | None = None
    chance: float = np.nan
    paper_p_value: float = np.nan
    flag: str | None = None
    arms: tuple[Arm, ...] = field(default=(), metadata={"column": False})
    """Those that it rests on, whose flags it takes."""

    @classmethod
    def about(cls, question: str, arm: Arm, *others: Arm, metric: str) -> Self:
        return cls(question=question, **arm._asdict(), metric=metric, arms=(arm, *others))

    @property
    def significant(self) -> bool:
        return self.p_value <= LEVEL

    @property
    def amount(self) -> str:
        """The estimate with its interval, for a sentence."""
        return f"{number(self.estimate)} (95% interval {number(self.low)} to {number(self.high)})"

    def saying(self, verdict: str, sentence: str) -> Self:
        return replace(self, verdict=verdict, sentence=f"{sentence}.")

    def decided(
        self,
        *,
        found: str,
        not_found: str,
        spread: Spread,
        rows: int,
        widest: float = WIDEST_MARGIN,
    ) -> Self:
        """`rows` is the number of those scored, for saying how many would do."""
        if self.significant:
            return self.saying(FOUND, found)
        if spread.margin() <= widest:
            return self.saying(NOT_FOUND, not_found)
        verdict, needed = shortage(spread, rows, widest)
        lacking = "seeds" if verdict == TOO_FEW_SEEDS else "rows"
        return self.saying(
            verdict,
            f"{not_found}, but the {lacking} are too few to tell: about {needed} would narrow "
            f"the interval to ±{widest:g}",
        )


def shortage(spread: Spread, rows: int, widest: float) -> tuple[str, str]:
    """What an interval that is too wide lacks most, and how much of it would do.

    The cheapest of more seeds, more rows, and more rows with the usual seeds.
    """
    now = min((part.seeds for part in spread.parts), default=0)
    options: list[tuple[float, str, str]] = []
    for seeds in range(now + 1, _MOST_SEEDS if now else 0):
        if spread.scaled(seeds=seeds).margin() <= widest:
            options.append((seeds / now, TOO_FEW_SEEDS, f"{seeds} seeds"))
            break
    for seeds in [now, *(count for count in _USUAL_SEEDS if count > now > 0)]:
        factors = 1.1 ** np.arange(1, 150)
        enough = (f for f in factors if spread.scaled(rows=f, seeds=seeds).margin() <= widest)
        if factor := next(enough, None):
            needed = (
                f"{seeds} seeds and " * (seeds > now) + f"{_rounded_up(rows * factor):,} test rows"
            )
            growth = seeds / now if now else 1
            options.append(
                (factor * growth, TOO_FEW_SEEDS if growth > factor else TOO_FEW_ROWS, needed)
            )
    return min(options, default=(0, TOO_FEW_SEEDS, f"{_MOST_SEEDS} seeds or more"))[1:]


def _rounded_up(count: float) -> int:
    step = 10 ** max(0, int(math.log10(count)) - 1)
    return int(math.ceil(count / step) * step)


def number(value: float) -> str:
    """Three decimals, or two digits of what is smaller."""
    if 1e-9 < abs(value) < 0.0005:
        return np.format_float_positional(value, precision=2, fractional=False)
    return f"{value:z.3f}"


def families(by_arm: Mapping[Arm, Value]) -> Iterable[dict[Arm, Value]]:
    """The arms of one model and method, whose p-values are corrected together."""
    found: dict[tuple[str, str], dict[Arm, Value]] = defaultdict(dict)
    for arm, value in by_arm.items():
        found[arm.model, arm.method][arm] = value
    return found.values()


def as_table(verdicts: Iterable[Verdict]) -> pd.DataFrame:
    columns = [one.name for one in fields(Verdict) if one.metadata.get("column", True)]
    records = [[getattr(verdict, name) for name in columns] for verdict in verdicts]
    types = dict.fromkeys(columns, "str") | dict.fromkeys(_WHOLE_NUMBERS, "Int64")
    table = pd.DataFrame(records, columns=columns, dtype=object)
    return table.astype(types | dict.fromkeys(_NUMBERS, "float64"))
