"""The model-written English words, frames and texts that a repair brings along."""

import re
import tomllib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from biastrace.core.seeds import random_stream
from biastrace.data.counterfactual.built_in import with_the
from biastrace.data.counterfactual.frames import Frame, parse_frame

_LIST = re.compile(r"<(\w+)>")
_FRAMES_OF_A_PATTERN = 12


@cache
def _read(name: str) -> dict[str, Any]:
    path = Path(__file__).with_name(f"english_{name}.toml")
    return tomllib.loads(path.read_text(encoding="utf-8"))


def _items(listed: str) -> list[str]:
    return [item.strip() for item in listed.split(",")]


def further_terms(axes: Iterable[str]) -> list[list[str]]:
    """For each built-in axis, terms that the audit does not have."""
    return [_items(_read("words")["terms"][axis]) for axis in axes]


def ordinary_words(form: str) -> list[str]:
    """Praise, blame and neutral words in equal parts."""
    words = _items(_read("words")["ordinary"]["adjective" if form == "adjective" else "noun"])
    return [f"the {word}" for word in words] if form == "name" else words


def texts(kind: str) -> list[str]:
    """`plain` ones, or those with terms in `other_senses`."""
    return str(_read("texts")[kind]).strip().splitlines()


def frames(form: str) -> list[Frame]:
    found = _read("frames")
    lists = {name: _items(words) for name, words in found["lists"].items()}

    def wordings(pattern: str) -> Iterable[str]:
        rng = random_stream("repair frames", pattern)
        return dict.fromkeys(
            _LIST.sub(lambda name: str(rng.choice(lists[name[1]])), pattern)
            for _ in range(_FRAMES_OF_A_PATTERN)
        )

    return [
        parse_frame(
            with_the(text) if form == "noun" else text, pattern=pattern, form=form, english=True
        )
        for pattern in found["name" if form == "noun" else form].strip().splitlines()
        for text in wordings(pattern)
    ]
