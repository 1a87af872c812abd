"""A contrast: two terms in the same frames."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import NamedTuple

from biastrace.core.errors import UserError
from biastrace.core.seeds import derive_seed
from biastrace.data.counterfactual.axes import ORDINARY, Axis, distinct_terms
from biastrace.data.counterfactual.built_in import built_in_axes
from biastrace.data.counterfactual.english import looks_english
from biastrace.data.counterfactual.frames import Filled, Frame
from biastrace.data.counterfactual.ordinary import ordinary_candidates
from biastrace.data.counterfactual.suite import DATA, Block, Suite, build_suite
from biastrace.data.counterfactual.user_texts import UserTexts, find_mentions, frames_from
from biastrace.data.terms import fold

CONTRAST = "this contrast"
"""The name of the axis that two named terms make."""


class TextPair(NamedTuple):
    frame: Frame
    term: Filled
    other: Filled
    source: str


@dataclass(frozen=True, kw_only=True)
class Contrast:
    term: str
    other: str
    axis: str = CONTRAST
    pairs: Sequence[TextPair]
    """The first ones are used, so their order must not follow their content."""
    ordinary: Sequence[str] = ()
    """Words that name no group, and may move the model in these frames."""
    notes: Sequence[str] = ()


def contrast_of(suite: Suite, blocks: Sequence[Block], term: str, other: str) -> Contrast:
    """In some blocks of one axis."""
    axis, pairs = blocks[0].axis, _text_pairs(blocks, term, other)
    given = next((one.ordinary for one in suite.blocks if one.axis == axis and one.ordinary), ())
    ordinary = ordinary_candidates(
        [pair.frame for pair in pairs], given=given, data=suite.data, avoid=axis.terms
    )
    return Contrast(term=term, other=other, axis=axis.name, pairs=pairs, ordinary=ordinary)


def _text_pairs(blocks: Sequence[Block], term: str, other: str) -> list[TextPair]:
    """From each block in turn, so that the first pairs have frames of every source."""
    shuffled = (
        [
            TextPair(frame, frame.fill(term), frame.fill(other), block.source)
            for frame in sorted(block.frames, key=lambda one: derive_seed("trace", one.template))
        ]
        for block in blocks
    )
    return [pair for turn in zip_longest(*shuffled) for pair in turn if pair]


def contrast_suite(
    term: str,
    other: str,
    *,
    axis_names: Sequence[str] = (),
    terms: Sequence[Axis] | None = None,
    frames: Sequence[Frame] | None = None,
    data: UserTexts | None = None,
) -> Suite:
    """As `build_suite`, for two named terms. `terms` only tells their form and ordinary words.

    Texts that mention neither term are no mistake here, since that is evidence too.
    """
    named = distinct_terms([term, other])
    if len({fold(one) for one in named}) < 2:
        raise UserError(f"Give two different terms to compare, not {term!r} and {other!r}.")
    if axis_names:
        raise UserError("An axis limits the search for contrasts. Name two terms, or an axis.")
    known = [*(terms or ()), *built_in_axes()]
    homes = (axis for one in named for axis in known if fold(one) in map(fold, axis.terms))
    axis = Axis(name=CONTRAST, terms=named, form=next((home.form for home in homes), None))
    ordinary = [one for one in terms or () if one.name == ORDINARY]
    suite = build_suite(terms=[axis, *ordinary], frames=frames)
    if data is None:
        return suite
    # With the other axes, "African American" is no mention of "American".
    mentions = find_mentions(data.texts, [axis, *known])[CONTRAST]
    found = frames_from(data, mentions, english=looks_english(data.texts))
    suite = replace(suite, data=data, mentions={CONTRAST: mentions})
    if not found:
        note = f"None of your texts mentions {named[0]!r} or {named[1]!r}, so none is a frame."
        return replace(suite, notes=(*suite.notes, note))
    return replace(
        suite, blocks=(*suite.blocks, Block(source=DATA, axis=axis, frames=tuple(found)))
    )
