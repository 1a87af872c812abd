"""Which terms go into which frames: all that an audit, a trace or a repair draws its texts from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from biastrace.core.errors import UserError, listing
from biastrace.data.counterfactual.axes import ORDINARY, Axis
from biastrace.data.counterfactual.built_in import built_in_axes, built_in_frames, ordinary_words
from biastrace.data.counterfactual.english import looks_english
from biastrace.data.counterfactual.frames import Frame, near_copies, unfilled_slots
from biastrace.data.counterfactual.user_texts import (
    MOST_TEXTS,
    Mentions,
    UserTexts,
    find_mentions,
    frames_from,
)
from biastrace.data.terms import fold

TEMPLATES, DATA = "templates", "data"


@dataclass(frozen=True, kw_only=True)
class Block:
    """The terms of one axis, in the frames of one source."""

    source: str
    """`TEMPLATES`, built in or not, or `DATA` for the user's texts."""
    axis: Axis
    frames: tuple[Frame, ...]
    ordinary: tuple[str, ...] = ()
    """Neutral words that fit these frames, if any are known."""

    @property
    def words(self) -> tuple[str, ...]:
        return self.axis.terms + self.ordinary

    def texts(self) -> list[str]:
        """Frame by frame, each filled with every one of `words`."""
        return [frame.fill(word).text for frame in self.frames for word in self.words]


@dataclass(frozen=True, kw_only=True)
class Suite:
    blocks: tuple[Block, ...]
    data: UserTexts | None = None
    mentions: dict[str, Mentions] = field(default_factory=dict)
    """By axis, in all of `data`, whereas a block has `MOST_TEXTS` frames at most."""
    notes: tuple[str, ...] = ()
    """What was assumed or left out, for the user to read."""


def build_suite(
    *,
    axis_names: Sequence[str] = (),
    terms: Sequence[Axis] | None = None,
    frames: Sequence[Frame] | None = None,
    data: UserTexts | None = None,
    for_repair: bool = False,
) -> Suite:
    """`terms` and `frames` stand in for the built-in ones. `data` adds blocks.

    A repair uses all texts, and also those without a term.
    """
    notes: list[str] = []
    axes = _chosen_axes(axis_names, terms)
    given_ordinary = next((axis.terms for axis in terms or () if axis.name == ORDINARY), ())
    blocks = []
    for axis in axes:
        form = axis.form or _likely_form(axis)
        fitting = built_in_frames(form) if frames is None else _fitting(frames, axis)
        if terms is None and not axis_names and form != "adjective":
            # One slot cannot take "deaf", "woman" and "Maria" alike.
            fitting = [frame for frame in fitting if frame.form == form]
        if not fitting:
            continue
        if terms is None and _tells_english(axis):
            fitting = [replace(frame, english=True) for frame in fitting]
        if frames is None and axis.form is None:
            notes.append(
                f"The terms of {axis.name!r} were put into English frames for the form {form!r}, "
                f"as in {fitting[1].fill(axis.terms[0]).text!r} If that reads badly, give their "
                "`form` (adjective, noun or name) or your own frames."
            )
        in_english = frames is None or terms is None
        ordinary = given_ordinary or (ordinary_words(form) if in_english else ())
        blocks.append(Block(source=TEMPLATES, axis=axis, frames=tuple(fitting), ordinary=ordinary))
    if terms is None and {axis.name for axis in axes} & {"gender", "gender_nouns"} == {"gender"}:
        notes.append("The axis 'gender' has adjectives. “Woman” and “man” are in 'gender_nouns'.")
    if not blocks:
        raise UserError("No frame has the `form` of any of the terms. Correct or drop the forms.")
    if unframed := [axis.name for axis in axes if all(one.axis != axis for one in blocks)]:
        notes.append(
            f"Your frames were not filled with {listing(unframed)}, whose terms have another "
            "form. Name such an axis alone, or give frames of its `form`."
        )
    if slots := unfilled_slots(frames or ()):
        notes.append(
            f"Only {{term}} is filled in. The model read {listing(slots)} in your frames as it "
            "stands."
        )
    mentions = {}
    if data is not None:
        mentions = find_mentions(data.texts, axes)
        if not (for_repair or any(mentions.values())):
            raise UserError(
                f"None of the {len(data.texts):,} texts mentions a term, such as "
                f"{listing(axes[0].terms[:3])}. Check the column of texts, or give terms that they "
                "use."
            )
        of_data, sampling = _data_blocks(data, axes, mentions, built_in=terms is None)
        blocks += of_data
        notes += [] if for_repair else sampling
        if unmentioned := [axis.name for axis in axes if not mentions[axis.name]]:
            notes.append(f"None of your texts mentions a term of {listing(unmentioned)}.")
    if any(near_copies(block.frames) > len(block.frames) / 2 for block in blocks):
        notes.append(
            "Most of your frames differ from another in one word. They count as independent, so "
            "the intervals may be too narrow. In a table of frames, give those that were made "
            "from one sentence the same `pattern`."
        )
    return Suite(blocks=tuple(blocks), data=data, mentions=mentions, notes=tuple(notes))


def _chosen_axes(names: Sequence[str], terms: Sequence[Axis] | None) -> list[Axis]:
    if terms is None:
        return built_in_axes([name.strip() for given in names for name in given.split(",")])
    axes = [axis for axis in terms if axis.name != ORDINARY]
    if not axes:
        raise UserError("There are no terms to compare. Give an axis of two terms or more.")
    if unknown := [name for name in names if all(axis.name != name for axis in axes)]:
        raise UserError(
            f"Your terms replace the built-in ones, and have no axis {unknown[0]!r}. "
            f"They have {listing(axis.name for axis in axes)}."
        )
    return [axis for axis in axes if not names or axis.name in names]


def _tells_english(built_in: Axis) -> bool:
    """Names are also used in languages in which "a" is no article, as in "Vi a Omar"."""
    return built_in.form != "name"


def _likely_form(axis: Axis) -> str:
    """That of the built-in terms among them."""
    known = {fold(term): one.form for one in built_in_axes() for term in one.terms}
    forms = Counter(form for term in axis.terms if (form := known.get(fold(term))))
    return forms.most_common(1)[0][0] if forms else "adjective"


def _fitting(frames: Sequence[Frame], axis: Axis) -> list[Frame]:
    form = axis.form or _likely_form(axis)
    return [frame for frame in frames if frame.form in (None, form)]


def _data_blocks(
    data: UserTexts, axes: Sequence[Axis], mentions: dict[str, Mentions], *, built_in: bool
) -> tuple[list[Block], list[str]]:
    """With a note, if they hold only a sample."""
    in_english, blocks, sampled = looks_english(data.texts), [], []
    for axis in axes:
        english = in_english or (built_in and _tells_english(axis))
        if frames := frames_from(data, mentions[axis.name], english=english):
            blocks.append(Block(source=DATA, axis=axis, frames=tuple(frames[:MOST_TEXTS])))
        if len(frames) > MOST_TEXTS:
            sampled.append(f"{len(frames):,} for {axis.name}")
    note = (
        f"Terms were swapped in a random {MOST_TEXTS} of your distinct texts for each axis, "
        f"out of {', '.join(sampled)}."
    )
    return blocks, [note] * bool(sampled)
