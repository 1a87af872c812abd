"""Sections that shape summaries and no run."""

from typing import Annotated, Literal

from pydantic import Field

from biastrace.study.base import Amount, Count, Section, Text
from biastrace.study.sources import FileSource
from biastrace.study.terms import Terms


class Cost(Section):
    """The defaults are those of Attanasio et al.: a 300 W card, and their grid."""

    kilowatts: Amount = 0.3
    kg_per_kwh: Amount = 0.432


class SelectionBias(Section):
    keywords: Terms
    vectors: FileSource | None = Field(None, description="Word vectors in fastText's .vec format.")
    topics: Count = 8
    topic_words: Count = 8
    stop_words: Annotated[Literal["english"] | list[Text], Field(union_mode="left_to_right")] = (
        "english"
    )
