"""An audit as one page that needs no network."""

from collections.abc import Iterator
from functools import partial

from biastrace.data.counterfactual.suite import DATA
from biastrace.evaluation.counterfactual.result import TermAudit
from biastrace.evaluation.counterfactual.tables import worst_first
from biastrace.presentation.canvas import shorten
from biastrace.presentation.term_shifts import READING, shift_figure
from biastrace.report.audit import views, wording
from biastrace.report.audit.brief import audit_brief
from biastrace.report.one_page import embedded, html_template

_TERMS_ON_A_PAGE = 16
_MOST_CLASSES = 6


def page_html(audit: TermAudit) -> str:
    return html_template("audit.html").render(
        audit=audit,
        brief=audit_brief(audit),
        flips=wording.headline(audit)[1],
        axes=list(wording.by_axis(audit)),
        findings=wording.worst_terms(audit, _TERMS_ON_A_PAGE),
        figures=list(_figures(audit)),
        undrawn=max(0, len(audit.classes) - _MOST_CLASSES),
        errors=views.error_view(audit),
        tables=list(views.term_views(audit)),
        pairs=views.pair_view(audit),
    )


def _figures(audit: TermAudit) -> Iterator[dict[str, str]]:
    terms = wording.one_sided(audit, audit.terms)
    for name in worst_first(terms, ["class"])["class"].head(_MOST_CLASSES):
        for source, part in terms[terms["class"] == name].groupby("source", sort=False):
            title = f"How each term moves the score of {shorten(name)}"
            title += ", in your texts" * (source == DATA)
            yield embedded(partial(shift_figure, part, audit.tolerance), title, READING)
