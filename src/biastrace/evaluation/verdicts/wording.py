"""What the wordings of all questions share. Each gives a clause, without capital or full stop."""

from collections.abc import Sequence

import numpy as np

from biastrace.evaluation.verdicts.base import MOST_SEEDS, TOO_FEW_SEEDS, WIDEST_MARGIN, Verdict


def as_sentence(*clauses: str) -> str:
    text = "; ".join(clauses)
    return f"{text[0].upper()}{text[1:]}."


def as_sentences(first: str, *others: str) -> str:
    """Several clauses as one, with full stops between them."""
    return ". ".join([first, *(as_sentence(other)[:-1] for other in others)])


def names(items: Sequence[str], most: int = 5) -> str:
    shown = [*items[:most], f"{len(items) - most:,} more"] if len(items) > most else list(items)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def per_cent(rate: float) -> str:
    return f"{np.format_float_positional(100 * rate, 3, fractional=False, trim='-')}%"


def rounded(value: float) -> str:
    """Three decimals, or two digits of what is smaller."""
    if 1e-9 < abs(value) < 0.0005:
        return np.format_float_positional(value, precision=2, fractional=False)
    return f"{value:z.3f}"


def rounded_up(bound: float) -> str:
    return rounded(bound if abs(bound) < 0.0005 else np.ceil(round(1000 * bound, 6)) / 1000)


def rounded_down(bound: float) -> str:
    return rounded(bound if abs(bound) < 0.001 else np.floor(round(1000 * bound, 6)) / 1000)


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
