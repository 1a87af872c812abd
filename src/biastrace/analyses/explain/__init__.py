"""Token entropy and attention of the user's sentences (Attanasio et al. 2022, Figures 1 and 2)."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from biastrace.analyses.base import Analysis
from biastrace.analyses.explain import measure
from biastrace.settings.base import Section, Text, as_list


class Settings(Section):
    explain: Annotated[list[Text], BeforeValidator(as_list)] = Field([])
    """Sentences whose token entropy and attention are drawn. Turns that analysis on."""


ANALYSIS = Analysis(
    settings=Settings,
    needs="sentences; list them under `explain`",
    tables=("token_entropy", "token_attention"),
    measure=measure.explain_sentences,
    summarise=measure.summarise,
    texts_measured=lambda shape, rows, settings: len(settings["explain"]),
    first_seed_only=True,
)
