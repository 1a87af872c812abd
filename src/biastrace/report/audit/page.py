"""An audit as HTML: a whole page that needs no network, or its top for a notebook."""

from collections.abc import Iterator
from functools import partial

from biastrace.data.counterfactual.suite import DATA
from biastrace.evaluation.counterfactual.result import TermAudit
from biastrace.evaluation.counterfactual.tables import worst_first
from biastrace.presentation.canvas import shorten
from biastrace.presentation.term_shifts import READING, shift_figure
from biastrace.report.audit import views, wording
from biastrace.report.one_page import embedded, html_template

_TERMS_ON_A_PAGE, _TERMS_IN_A_NOTEBOOK = 16, 8
_MOST_CLASSES = 6


def page_html(audit: TermAudit) -> str:
    return html_template("audit.html").render(
        **_findings(audit, _TERMS_ON_A_PAGE),
        figures=list(_figures(audit)),
        undrawn=max(0, len(audit.classes) - _MOST_CLASSES),
        errors=views.error_view(audit),
        tables=list(views.term_views(audit)),
        pairs=views.pair_view(audit),
    )


def notebook_html(audit: TermAudit) -> str:
    template = html_template("audit_findings.html")
    return template.render(**_findings(audit, _TERMS_IN_A_NOTEBOOK))


def _findings(audit: TermAudit, most: int) -> dict[str, object]:
    return {
        "audit": audit,
        "headline": wording.headline(audit),
        "axes": list(wording.by_axis(audit)),
        "findings": wording.worst_terms(audit, most),
    }


def _figures(audit: TermAudit) -> Iterator[dict[str, str]]:
    terms = wording.one_sided(audit, audit.terms)
    for name in worst_first(terms, ["class"])["class"].head(_MOST_CLASSES):
        for source, part in terms[terms["class"] == name].groupby("source", sort=False):
            title = f"How each term moves the score of {shorten(name)}"
            title += ", in your texts" * (source == DATA)
            yield embedded(partial(shift_figure, part, audit.tolerance), title, READING)
