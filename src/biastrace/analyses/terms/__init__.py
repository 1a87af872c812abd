"""Overfitting terms: the words with the narrowest attention (Attanasio et al. 2022, section 5)."""

from biastrace.analyses.base import Analysis
from biastrace.analyses.terms import measure

ANALYSIS = Analysis(
    needed_splits=("train",),
    tables=("overfitting_terms", "term_agreement"),
    measure=measure.word_entropies,
    summarise=measure.summarise,
    uses_positive=True,
    texts_measured=lambda shape, rows, settings: 2 * rows["train"],
)
