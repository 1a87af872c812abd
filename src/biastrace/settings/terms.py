"""Term lists, and the corpus that augmentation draws on."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from biastrace.settings.base import Section, Text
from biastrace.settings.sources import Files, FileSource


def words_or_file(value: Any) -> Any:
    """A bare list stands for `{words: ...}`, and a bare file, with or without keys, for `file`."""
    if isinstance(value, list):
        return {"words": value}
    is_file = isinstance(value, dict) and value.keys() & {"path", "url"}
    return {"file": value} if is_file or isinstance(value, str) else value


class Terms(Section):
    """A list, or a file with one term a line."""

    words: Annotated[list[Text], Field(min_length=1)] | None = None
    """The terms. A bare list is short for this."""
    file: FileSource | None = None
    """A [file](#files) with one term a line. A bare file is short for this."""
    between: tuple[str, str] | None = None
    """Two headings in the file. Only the lines between them are read."""

    @classmethod
    def expand_shorthand(cls, value: Any) -> Any:
        return words_or_file(value)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.words is None) == (self.file is None):
            raise ValueError("give a list of terms, or a file with one term a line.")
        if self.between and self.file is None:
            raise ValueError("`between` names two headings of a `file`; drop it.")
        return self


class Corpus(Section):
    """Texts that are assumed to be of the negative class."""

    path: Files
    """A [file](#files) or a list. A bare file is short for this."""
    text: Text = "text"
    """The column of texts."""
    where: dict[Text, Text] = Field({})
    """Column → value. Only such rows are kept."""

    @classmethod
    def expand_shorthand(cls, value: Any) -> Any:
        is_file = isinstance(value, str | list) or (isinstance(value, dict) and "url" in value)
        return {"path": value} if is_file else value
