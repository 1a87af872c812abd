"""A trace as HTML: a whole page that needs no network, or its findings for a notebook."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from biastrace.evaluation.tracing.result import Traces
from biastrace.presentation.route import READING, route_figure
from biastrace.report.one_page import embedded, html_template
from biastrace.report.trace import views, wording


def page_html(traces: Traces) -> str:
    return _rendered("trace.html", traces, whole=True)


def notebook_html(traces: Traces) -> str:
    return _rendered("trace_findings.html", traces, whole=False)


def _rendered(template: str, traces: Traces, *, whole: bool) -> str:
    return html_template(template).render(
        model=traces.model,
        notes=[*wording.opening(traces), *traces.notes],
        contrasts=list(_contrasts(traces, whole)),
    )


def _contrasts(traces: Traces, with_tables: bool) -> Iterator[dict[str, Any]]:
    for found in traces.contrasts:
        traced, story = not found.heads.empty, wording.story(found)
        title = f"The way from the term to the score: {story.title}"
        yield {
            "story": story,
            "notes": found.notes,
            "figure": embedded(partial(route_figure, found), title, READING) if traced else None,
            "evidence": views.evidence_view(found, with_examples=True),
            "tables": [views.head_view(found), views.layer_view(found)] * (traced and with_tables),
        }
