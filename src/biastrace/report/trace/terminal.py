"""A trace in a screen of text for each contrast."""

from collections.abc import Iterator

from biastrace.evaluation.tracing.result import ContrastTrace, Traces
from biastrace.report.summary import printable, table_lines, wrapped
from biastrace.report.trace.views import evidence_view
from biastrace.report.trace.wording import opening, story


def terminal_lines(traces: Traces) -> Iterator[str]:
    for found in traces.contrasts:
        told = story(found)
        yield printable(told.title)
        parts = [f"{name}. {text}" for name, text in told.parts.items()]
        for paragraph in [told.effect, told.verdict, *parts, *found.notes]:
            yield wrapped(paragraph, "  ", "  ") + "\n"
        if view := evidence_view(found, with_examples=False):
            yield from table_lines(view)
            yield from _examples(found)
    for note in [*opening(traces), *traces.notes]:
        yield wrapped(note) + "\n"
    if any(len(found.heads) for found in traces.contrasts):
        yield "To patch a head is to give it its output for the other term."
        yield "In brackets: 95% intervals over frames. Layers and heads count from 1."


def _examples(found: ContrastTrace) -> Iterator[str]:
    assert found.evidence is not None
    commonest = found.evidence.sort_values("with_label", kind="stable").groupby("term").tail(1)
    yield "For each term, a text with its commonest label"
    for row in commonest.sort_index().to_dict("records"):
        for example in row["examples"][:1]:
            yield wrapped(f"{row['label']}: {example}", "  ", "    ")
    yield ""
