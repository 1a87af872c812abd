"""The audit of every run: how its scores move when only an identity term changes."""

from biastrace.analyses.base import Analysis
from biastrace.analyses.counterfactual import measure, settings, summary

ANALYSIS = Analysis(
    settings=settings.Settings,
    looks_inside=False,
    tables=summary.TABLES,
    check=settings.check,
    measure=measure.score_texts,
    measured_settings=settings.of_texts,
    summarise=summary.summarise,
    texts_measured=lambda shape, rows, given: settings.texts_to_book(given),
)
