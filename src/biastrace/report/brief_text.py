"""A brief for a terminal."""

from collections.abc import Iterator

from biastrace.presentation.brief import Brief
from biastrace.report.summary import wrapped

_TITLES = ("Bias:   ", "Source: ", "Ship:   ")


def brief_lines(brief: Brief) -> Iterator[str]:
    if brief.caution:
        yield wrapped(brief.caution)
    for title, (_, answer) in zip(_TITLES, brief.answers, strict=True):
        yield wrapped(answer, title, " " * len(title))
