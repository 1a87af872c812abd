"""What the first token, from which the model decides, pays to whole words."""

from typing import Annotated

from pydantic import AfterValidator, Field

from biastrace.analyses.base import Analysis
from biastrace.analyses.cls_attention import measure
from biastrace.settings.base import OneOrMore, Section, Text


def _not_blank(word: str) -> str:
    if not word.strip():
        raise ValueError("give a word, not an empty text.")
    return word


class Settings(Section):
    cls_words: OneOrMore[Annotated[Text, AfterValidator(_not_blank)]] = Field(["he", "she"])
    """The words or phrases that `cls_attention` follows."""


ANALYSIS = Analysis(
    settings=Settings,
    tables=("cls_attention", "cls_attention_summary", "cls_top_words"),
    measure=measure.attention_to_words,
    summarise=measure.summarise,
    texts_measured=lambda shape, rows, settings: 2 * min(measure.MOST_ROWS, rows["test"]),
)
