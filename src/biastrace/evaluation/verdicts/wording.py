"""What the wordings of all questions share. Each gives a clause, without capital or full stop."""

import numpy as np

from biastrace.evaluation.verdicts.base import MOST_SEEDS, TOO_FEW_SEEDS, WIDEST_MARGIN, Verdict


def as_sentence(*clauses: str) -> str:
    text = "; ".join(clauses)
    return f"{text[0].upper()}{text[1:]}."


def rounded(value: float) -> str:
    """Three decimals, or two digits of what is smaller."""
    if 1e-9 < abs(value) < 0.0005:
        return np.format_float_positional(value, precision=2, fractional=False)
    return f"{value:z.3f}"


def with_interval(estimate: float, low: float, high: float) -> str:
    return f"{rounded(estimate)} (95% interval {rounded(low)} to {rounded(high)})"


def amount(row: Verdict) -> str:
    return with_interval(row.estimate, row.low, row.high)


def needs(row: Verdict) -> str:
    seeds = [f"{row.seeds_needed} seeds"] if row.seeds_needed else []
    rows = [f"{row.rows_needed:,} test rows"] if row.rows_needed else []
    return " and ".join(seeds + rows) + " or more" * (row.seeds_needed == MOST_SEEDS)


def shortfall(row: Verdict, widest: float = WIDEST_MARGIN) -> str:
    """To end the clause of what is not found, if its interval is too wide."""
    if not (row.seeds_needed or row.rows_needed):
        return ""
    return (
        f", but the {'seeds' if row.verdict == TOO_FEW_SEEDS else 'rows'} are too few to tell: "
        f"about {needs(row)} would narrow the interval to ±{widest:g}"
    )
