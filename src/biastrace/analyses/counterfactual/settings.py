"""The section `counterfactual` of the study file, and the suite of texts that it stands for."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import pandas as pd
from pydantic import BeforeValidator, Field, model_validator

from biastrace.core.errors import about
from biastrace.data.counterfactual.frames import Frame
from biastrace.data.counterfactual.reading import axes_of, frames_of, read_axes, read_frames
from biastrace.data.counterfactual.suite import Suite, build_suite
from biastrace.data.counterfactual.user_texts import UserTexts
from biastrace.data.fetching import locate, read_options
from biastrace.data.labels import find_class
from biastrace.data.reading.options import DETECT_ALL
from biastrace.settings.base import Amount, Section, Text, as_list
from biastrace.settings.sources import FileSource
from biastrace.settings.terms import words_or_file

Names = Annotated[list[Text], BeforeValidator(as_list)]
# About what the built-in terms make with the built-in frames, and at most with the test rows.
_IN_FRAMES, _IN_TEST_ROWS = 25_000, 50_000
_JUDGING = ("classes", "tolerance")


class ListOrFile(Section):
    words: Annotated[list[Text], Field(min_length=1)] | None = None
    file: FileSource | None = None

    @classmethod
    def expand_shorthand(cls, value: Any) -> Any:
        return words_or_file(value)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.words is None) == (self.file is None):
            raise ValueError("give a list or a file.")
        if self.file and read_options(self.file) != DETECT_ALL:
            raise ValueError("this file takes only `path` or `url`. Save it as a plain UTF-8 file.")
        return self


class Counterfactual(Section):
    axes: Names = Field([])
    """Only these axes of the terms."""
    terms: ListOrFile | None = None
    """In place of the built-in terms: a list, which makes one axis, or a [file](audit.md)."""
    templates: ListOrFile | None = None
    """In place of the built-in frames: a list of texts with `{term}`, or a file."""
    test_rows: bool = False
    """Also swap terms in the test rows that mention one, and give each term's error rates there."""
    classes: Names = Field([])
    """The classes whose scores are of interest; else all."""
    tolerance: Annotated[Amount, Field(lt=1)] = 0.05
    """A term is found if it surely moves a score by more than this."""


class Settings(Section):
    counterfactual: Counterfactual | None = None
    """See [Counterfactual audit](#counterfactual-audit). Turns that analysis on."""


def section_of(settings: Mapping[str, Any]) -> Counterfactual:
    return Counterfactual.model_validate(settings["counterfactual"] or {})


def of_texts(settings: Settings) -> Settings:
    """Without the keys that only change how scores are judged, so that no model runs again."""
    texts = {key: value for key, value in settings.counterfactual or () if key not in _JUDGING}
    return Settings(counterfactual=Counterfactual(**texts))


def suite_of(section: Counterfactual, rows: pd.DataFrame, downloads: Path) -> Suite:
    terms = data = None
    with about("terms"):
        if section.terms and section.terms.file:
            terms = read_axes(locate(section.terms.file, downloads))
        elif section.terms:
            terms = axes_of(pd.DataFrame({"term": section.terms.words}))
    frames = given_frames(section.templates, downloads)
    if section.test_rows:
        test = rows[rows["split"] == "test"]
        data = UserTexts(test["text"].tolist(), test["label"].tolist())
    return build_suite(axis_names=section.axes, terms=terms, frames=frames, data=data)


def given_frames(templates: ListOrFile | None, downloads: Path) -> list[Frame] | None:
    with about("templates"):
        if templates and templates.file:
            return read_frames(locate(templates.file, downloads))
        return frames_of(pd.DataFrame({"template": templates.words})) if templates else None


def check(settings: Mapping[str, Any], rows: pd.DataFrame, downloads: Path) -> None:
    section = section_of(settings)
    suite_of(section, rows, downloads)
    for name in section.classes:
        find_class(name, sorted(rows["label"].unique()), "classes")


def texts_to_book(settings: Mapping[str, Any]) -> int:
    return _IN_FRAMES + _IN_TEST_ROWS * section_of(settings).test_rows
