"""The release gate: whether a measure is shown to be within a limit."""

from typing import Literal

from biastrace.core.errors import UserError

Gate = Literal["pass", "fail", "undecided"]
EXIT_CODES: dict[Gate | None, int] = {None: 0, "pass": 0, "fail": 3, "undecided": 4}


def check_limit(limit: float | None) -> None:
    if limit is not None and not 0 <= limit < 1:
        raise UserError(
            f"The limit is {limit:g}, but must be at least 0 and below 1. For 10 in 100, give 0.1."
        )


def gate_of(low: float, high: float, limit: float) -> Gate:
    """From the bounds on the measure. One that is NaN decides nothing."""
    if high <= limit:
        return "pass"
    return "fail" if low > limit else "undecided"
