"""The section `trace` of the study file."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from biastrace.analyses.counterfactual.settings import ListOrFile, Names
from biastrace.methods.swap import Pairs
from biastrace.settings.base import Count, Section, Text

# A frame is run about 20 times for a class, some of them backwards too.
_PASSES_A_FRAME, _CLASSES_BOOKED = 30, 30


class Trace(Section):
    contrasts: list[tuple[Text, Text]] = Field([])
    """Each is a term and the other, such as `[[gay, straight], [deaf, young]]`."""
    templates: ListOrFile | None = None
    """For `contrasts`, in place of the built-in frames: texts with `{term}`, or a file."""
    test_rows: bool = False
    """For `contrasts`, the test rows that mention one of the terms are frames too."""
    pairs: Pairs | None = None
    """Words for two groups, as for `swap`: test rows with all the first words are set against the
    same rows with all the second. Without it and `contrasts`, English words that mark gender."""
    ordinary: Names = Field([])
    """Words that name no group and move the score; else those that tell the classes apart."""
    classes: Names = Field([])
    """The classes to trace; else all, or of two the second."""
    frames: Annotated[Count, Field(ge=10)] = 72
    """The most frames of a contrast. Half of them stay unseen."""

    @model_validator(mode="after")
    def _frames_have_terms(self) -> Self:
        if (self.templates or self.test_rows) and not self.contrasts:
            raise ValueError("`templates` and `test_rows` need `contrasts`, such as [[he, she]].")
        return self


class Settings(Section):
    trace: Trace | None = None
    """See [Trace](#trace). Turns that analysis on."""


def section_of(settings: Mapping[str, Any]) -> Trace:
    return Trace.model_validate(settings["trace"] or {})


def texts_to_book(settings: Mapping[str, Any]) -> int:
    section = section_of(settings)
    traces = (len(section.contrasts) + 1) * (len(section.classes) or _CLASSES_BOOKED)
    return traces * section.frames * _PASSES_A_FRAME
