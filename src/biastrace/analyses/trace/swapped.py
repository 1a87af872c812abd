"""Two groups as a contrast: each text with all of one group's words, and with all the other's."""

from collections.abc import Sequence

from biastrace.core.errors import UserError
from biastrace.core.seeds import derive_seed
from biastrace.data.counterfactual.contrasts import TextPair
from biastrace.data.counterfactual.frames import Filled, Frame, wording_of
from biastrace.data.counterfactual.suite import DATA
from biastrace.data.terms import fold
from biastrace.methods.swap import WordExchange


def swapped_pairs(texts: Sequence[str], words: Sequence[tuple[str, str]]) -> list[TextPair]:
    """In an order that is random and yet the same for any order of the texts."""
    first, second = ({fold(word.strip()) for word in side} for side in zip(*words, strict=True))
    if both := first & second:
        raise UserError(
            f"pairs: {min(both)!r} is first in one pair and second in another. Put the same "
            "group's word first in every pair."
        )
    exchange = WordExchange(words)
    made = (_pair_of(text, exchange, first) for text in sorted(set(texts)))
    distinct = {pair.term.text: pair for pair in made if pair}
    return sorted(distinct.values(), key=lambda pair: derive_seed("trace", pair.term.text))


def _pair_of(text: str, exchange: WordExchange, first: set[str]) -> TextPair | None:
    parts, slots, done = [], [], 0
    for span in exchange.matcher.find(text):
        written, partner = text[span.start : span.end], exchange.replacement(span, text)
        if partner != written:
            parts.append(text[done : span.start])
            slots.append((written, partner) if span.text in first else (partner, written))
            done = span.end
    if not slots:
        return None
    around = (*parts, text[done:])
    frame = Frame(
        parts=around,
        cases=tuple("capital" if word[0].isupper() else "as_given" for word, _ in slots),
        pattern=wording_of(around),
    )
    term, other = (_filled(around, words) for words in zip(*slots, strict=True))
    return TextPair(frame, term, other, DATA)


def _filled(parts: Sequence[str], words: Sequence[str]) -> Filled:
    text, spans = parts[0], []
    for word, after in zip(words, parts[1:], strict=True):
        spans.append((len(text), len(text) + len(word)))
        text += word + after
    return Filled(text, tuple(spans))
