"""The trace of every run: which layers and heads carry a term's effect, seed by seed."""

from biastrace.analyses.base import Analysis
from biastrace.analyses.trace import contrasts, measure, settings

ANALYSIS = Analysis(
    settings=settings.Settings,
    tables=tuple(measure.TABLES),
    check=contrasts.check,
    measure=measure.trace_run,
    summarise=measure.summarise,
    texts_measured=lambda shape, rows, given: settings.texts_to_book(given),
)
