"""A trace as one page that needs no network."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from biastrace.evaluation.tracing.result import Traces
from biastrace.presentation.route import READING, route_figure
from biastrace.report.one_page import embedded, html_template
from biastrace.report.trace import views, wording
from biastrace.report.trace.brief import cautions, trace_brief


def page_html(traces: Traces) -> str:
    return html_template("trace.html").render(
        model=traces.model,
        brief=trace_brief(traces),
        cautions=cautions(traces),
        contrasts=list(_contrasts(traces)),
    )


def _contrasts(traces: Traces) -> Iterator[dict[str, Any]]:
    for found in traces.contrasts:
        traced, story = not found.heads.empty, wording.story(found)
        title = f"The way from the term to the score: {story.title}"
        yield {
            "story": story,
            "notes": found.notes,
            "label": found.label,
            "example": found.example if found.has_effect else {},
            "figure": embedded(partial(route_figure, found), title, READING) if traced else None,
            "evidence": views.evidence_view(found, with_examples=True),
            "tables": [views.head_view(found), views.layer_view(found)] * traced,
        }
