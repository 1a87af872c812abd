"""Sections that shape summaries and no run."""

from typing import Annotated, Literal

from pydantic import Field

from biastrace.study.base import Amount, Count, Section, Text
from biastrace.study.sources import FileSource
from biastrace.study.terms import Terms


class Cost(Section):
    """The defaults are those of Attanasio et al.: a 300 W card, and their grid."""

    kilowatts: Amount = 0.3
    """The power of one job."""
    kg_per_kwh: Amount = 0.432
    """The grid's CO₂."""


class SelectionBias(Section):
    keywords: Terms
    """The [terms](#terms-and-corpora) that the data was collected with."""
    vectors: FileSource | None = None
    """A fastText `.vec` or `.vec.gz` file; else the first model's input embeddings."""
    topics: Count = 8
    """How many LDA finds."""
    topic_words: Count = 8
    """The words taken from each."""
    stop_words: Annotated[Literal["english"] | list[Text], Field(union_mode="left_to_right")] = (
        "english"
    )
    """Or a list of words."""
