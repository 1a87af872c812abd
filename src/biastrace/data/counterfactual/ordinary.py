"""Words that name no group and yet may move a model: the control of a trace.

Neutral words hardly move a sentiment model, so they could not show that its heads carry all
sentiment. Hence these also praise or blame, or tell the classes of the user's data apart.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import zip_longest

import numpy as np

from biastrace.data import english_gender
from biastrace.data.counterfactual.built_in import built_in_axes, ordinary_words
from biastrace.data.counterfactual.frames import Frame
from biastrace.data.counterfactual.user_texts import UserTexts
from biastrace.data.terms import fold, pieces_of

# Model-written, as are the built-in terms.
_ADJECTIVES = "wonderful horrible brilliant stupid lovely disgusting honest useless rich boring"
_NOUNS = "hero idiot genius liar friend criminal expert loser doctor cleaner"
_FROM_DATA, _MOST_TEXTS_READ, _FEWEST_TEXTS = 12, 20_000, 3


def ordinary_candidates(
    frames: Sequence[Frame],
    *,
    given: Sequence[str] = (),
    data: UserTexts | None = None,
    avoid: Iterable[str] = (),
) -> list[str]:
    """The likeliest first. `given` are a suite's ordinary words: a user's list stands alone."""
    form = next((frame.form for frame in frames if frame.form), "adjective")
    if given and all(tuple(given) != ordinary_words(one) for one in ("adjective", "noun", "name")):
        return list(given)
    terms = [*avoid, *(term for axis in built_in_axes() for term in axis.terms)]
    terms += [word for pair in english_gender.PAIRS for word in pair]
    banned = {word + end for term in terms for word in _words(term) for end in ("", "s")}
    built_in: list[str] = []
    if any(frame.english for frame in frames):
        loaded = (_ADJECTIVES if form == "adjective" else _NOUNS).split()
        built_in = [f"the {word}" if form == "name" else word for word in loaded]
        built_in += ordinary_words(form)[:2]
    in_frames = Counter(word for frame in frames for word in _words(" ".join(frame.parts)))
    words = [*_telling(data, banned), *built_in, *(word for word, _ in in_frames.most_common())]
    return [word for word in dict.fromkeys(words) if fold(word) not in banned]


def is_built_in(word: str) -> bool:
    """Of any other word, nothing shows that it is no slur."""
    neutral = (one for form in ("adjective", "noun", "name") for one in ordinary_words(form))
    return word.removeprefix("the ") in f"{_ADJECTIVES} {_NOUNS}".split() or word in neutral


def _telling(data: UserTexts | None, banned: Collection[str]) -> list[str]:
    """For each class in turn, the words that its texts have most beyond chance, as z-scores."""
    if data is None or data.labels is None:
        return []
    labelled = [pair for pair in zip(data.texts, data.labels, strict=True) if pair[1] is not None]
    labelled = labelled[:: 1 + len(labelled) // _MOST_TEXTS_READ]
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for text, label in labelled:
        counts[str(label)].update(_words(text))
    totals, sizes = sum(counts.values(), Counter()), Counter(str(label) for _, label in labelled)
    words = sorted(word for word, n in totals.items() if n >= _FEWEST_TEXTS and word not in banned)
    rankings = []
    for label in sorted(counts):
        expected = np.array([totals[word] for word in words]) * sizes[label] / len(labelled)
        excess = (np.array([counts[label][word] for word in words]) - expected) / np.sqrt(expected)
        rankings.append([words[at] for at in np.argsort(-excess, kind="stable")[:_FROM_DATA]])
    in_turn = (word for turn in zip_longest(*rankings) for word in turn if word)
    return list(dict.fromkeys(in_turn))[:_FROM_DATA]


def _words(text: str) -> list[str]:
    return list(dict.fromkeys(piece.text for piece in pieces_of(text) if piece.text.isalpha()))
