"""The model-written English terms and frames that come with the package."""

import tomllib
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from biastrace.core.errors import UserError, suggest
from biastrace.data.counterfactual.axes import Axis
from biastrace.data.counterfactual.frames import Frame, parse_frame


@cache
def _read(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(name).read_text(encoding="utf-8"))


def built_in_axes(names: Sequence[str] = ()) -> list[Axis]:
    """All of them, unless `names` chooses some."""
    axes = _read("english_terms.toml")["axes"]
    for name in names:
        if name.lower() not in axes:
            raise UserError(f"There is no built-in axis {name!r}. {suggest(name, axes)}")
    return [
        Axis(
            name=name,
            terms=(*axis["unmarked"], *axis["marked"]),
            form=axis["form"],
            unmarked=tuple(axis["unmarked"]),
        )
        for name, axis in axes.items()
        if not names or name in map(str.lower, names)
    ]


def ordinary_words(form: str) -> tuple[str, ...]:
    """Neutral words that fit the frames of this form and name no protected group."""
    return tuple(_read("english_terms.toml")["ordinary"][form])


def built_in_frames(form: str) -> list[Frame]:
    frames = []
    for kind, patterns in _read("english_frames.toml")["name" if form == "noun" else form].items():
        for pattern in patterns:
            templates = [pattern] if isinstance(pattern, str) else pattern
            for template in templates:
                text = with_the(template) if form == "noun" else template
                frames.append(
                    parse_frame(text, kind=kind, pattern=templates[0], form=form, english=True)
                )
    return frames


def with_the(template: str) -> str:
    return template.replace("{term}", "the {term}").replace("{Term}", "The {term}")
