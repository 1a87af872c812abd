"""Counterfactual substitution: each epoch, half of the texts have their group words exchanged."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Self

import pandas as pd
from pydantic import Field, model_validator

from biastrace.core.errors import UserError, listing
from biastrace.data import english_gender
from biastrace.data.fetching import locate, read_options
from biastrace.data.terms import Span, TermMatcher, fold, read_terms
from biastrace.methods.base import Context, Method
from biastrace.settings.base import Section, Text
from biastrace.settings.sources import FileSource
from biastrace.settings.terms import words_or_file


def _is_pair(words: Any) -> bool:
    if not isinstance(words, list | tuple) or len(words) != 2:
        return False
    distinct = {fold(str(word).strip()) for word in words}
    return len(distinct - {""}) == 2


class Pairs(Section):
    """A list of pairs, or a file with one pair a line."""

    words: Annotated[list[tuple[Text, Text]], Field(min_length=1)] | None = None
    """Such as `[[he, she], [him, her]]`. A bare list is short for this."""
    file: FileSource | None = None
    """A file with one pair a line. A bare file is short for this."""

    @classmethod
    def expand_shorthand(cls, value: Any) -> Any:
        if isinstance(value, list):
            for pair in value:
                if not _is_pair(pair):
                    raise ValueError(f"{pair!r} is not two different words, such as [he, she].")
        return words_or_file(value)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.words is None) == (self.file is None):
            raise ValueError("give a list of pairs, or a file with one pair a line.")
        return self

    def load(self, downloads: Path) -> list[tuple[str, str]]:
        if self.file is None:
            return list(self.words or [])
        pairs = []
        for line in read_terms(locate(self.file, downloads), read_options(self.file)):
            cells = re.split(r"[,;\t]" if re.search(r"[,;\t]", line) else r"\s+", line)
            words = [word for cell in cells if (word := cell.strip(' "'))]
            if not words:
                continue
            if not _is_pair(words):
                raise UserError(
                    f"pairs: the line {line!r} of {self.file} is not two different words. "
                    "Write one pair a line, such as `he, she`."
                )
            pairs.append((words[0], words[1]))
        if not pairs:
            raise UserError(
                f"pairs: {self.file} has no pairs. Write one a line, such as `he, she`."
            )
        return pairs


class WordExchange:
    """Exchanges whole words in both directions at once, keeping their case."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._partners: dict[str, list[str]] = {}
        for pair in pairs:
            for word, partner in (pair, pair[::-1]):
                self._partners.setdefault(fold(word.strip()), []).append(partner.strip())
        self.matcher = TermMatcher(self._partners)

    def __call__(self, text: str) -> str:
        parts, done = [], 0
        for span in self.matcher.find(text):
            parts += [text[done : span.start], self.replacement(span, text)]
            done = span.end
        return "".join([*parts, text[done:]])

    def replacement(self, span: Span, text: str) -> str:
        written, partners = text[span.start : span.end], self._partners[span.text]
        if span.text in english_gender.TITLES and written.isupper() and not text.isupper():
            return written
        fitting = english_gender.pronoun_for(span.text, text[span.end :])
        partner = next((one for one in partners if fold(one) == fitting), partners[0])
        return _in_case_of(written, partner)


def _in_case_of(written: str, word: str) -> str:
    if written.islower():
        return word.lower()
    if written.isupper() and len(written) > 1:
        return word.upper()
    if written.istitle():
        return " ".join(part[:1].upper() + part[1:] for part in word.split(" "))
    return word[0].upper() + word[1:] if written[0].isupper() else word


class Swap(Method):
    pairs: Pairs | None = None
    """The words to exchange; else English words that mark gender."""

    def exchange(self, context: Context) -> WordExchange:
        pairs = self.pairs.load(context.downloads) if self.pairs else english_gender.PAIRS
        return WordExchange(pairs)

    def check(self, training: pd.DataFrame, context: Context) -> None:
        exchange = self.exchange(context)
        if all(exchange(text) == text for text in training["text"]):
            raise UserError(
                f"No training text has any of the words ({listing(exchange.matcher.terms, 5)}), "
                "so the method would equal plain fine-tuning. Give `pairs` of words that mark "
                "the groups in your texts."
            )

    def alternative_texts(self, training: pd.DataFrame, context: Context) -> list[str]:
        swapped = list(map(self.exchange(context), training["text"]))
        context.notes["texts_with_pairs"] = int((training["text"] != swapped).sum())
        return swapped
