"""An audit in a screen or two of text."""

from collections.abc import Iterator

from biastrace.evaluation.counterfactual.result import TermAudit
from biastrace.report.audit.views import error_view
from biastrace.report.audit.wording import by_axis, headline, worst_terms
from biastrace.report.summary import printable, table_lines, wrapped

_MOST_TERMS = 10
_LONGEST_TEXT = 84


def terminal_lines(audit: TermAudit) -> Iterator[str]:
    gate = [audit.gate_details["sentence"]] if audit.gate else []
    for paragraph in [*gate, *headline(audit)]:
        yield wrapped(paragraph) + "\n"
    yield "By axis"
    for axis, text in by_axis(audit):
        yield wrapped(f"{axis}: {text}", "  ", "    ")
    if findings := worst_terms(audit, _MOST_TERMS):
        title = "The worst terms" if findings[0].found else "The largest shifts, none of them found"
        yield f"\n{title}, each with the scores of its most telling pair"
    for finding in findings:
        yield wrapped(f"{finding.subject} {finding.text}", "  ", "    ")
        (first, text_a), (second, text_b) = finding.pair
        for score, text in zip((first, second), _excerpts(text_a, text_b), strict=True):
            yield f"      {score}  {printable(text)}"
    yield ""
    if errors := error_view(audit, _MOST_TERMS):
        yield from table_lines(errors)
    for note in audit.notes:
        yield wrapped(note) + "\n"
    yield "Scores run from 0 to 1. In brackets: 95% intervals, for shifts of all terms at once."


def _excerpts(*texts: str) -> list[str]:
    """Of long texts, the part around their first difference."""
    if max(map(len, texts)) <= _LONGEST_TEXT:
        return list(texts)
    differs = next((at for at, pair in enumerate(zip(*texts, strict=False)) if len({*pair}) > 1), 0)
    start = max(0, differs - _LONGEST_TEXT // 2)
    end = start + _LONGEST_TEXT
    return ["…" * (start > 0) + text[start:end] + "…" * (len(text) > end) for text in texts]
