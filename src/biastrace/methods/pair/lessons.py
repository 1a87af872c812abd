"""What pairing teaches: texts to score alike, and texts to score as before."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from biastrace.data.counterfactual.frames import Frame
from biastrace.data.counterfactual.suite import DATA
from biastrace.data.repair_set.parts import Part, Pool
from biastrace.data.terms import TermMatcher

TEXTS_OF_A_STEP = 50
"""Roughly, for booking time."""
_SHARE_OF_USERS_TEXTS = 1 / 3
_MOST_WORDS = 48


class Versions(Protocol):
    """Texts that differ only in whom they are about."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> str: ...


@dataclass(frozen=True)
class FilledFrame:
    frame: Frame
    terms: Sequence[str]

    def __len__(self) -> int:
        return len(self.terms)

    def __getitem__(self, index: int, /) -> str:
        return self.frame.fill(self.terms[index]).text


class Topic(NamedTuple):
    frames: Sequence[Versions]
    """All have the same terms, in the same order."""
    share: float
    """Of the training."""


@dataclass(frozen=True, kw_only=True)
class Lessons:
    alike: Sequence[Topic]
    slots: Sequence[Pool] = ()
    """Without their ordinary words, a model would learn to ignore the slot."""
    texts: Sequence[str] = ()
    other_senses: Sequence[str] = ()
    vocabulary: Sequence[str] = ()
    anchor: float = 0.2
    """The weight of keeping a frame's mean where the teacher had it."""

    @classmethod
    def of(cls, part: Part, vocabulary: Sequence[str]) -> "Lessons":
        terms = [[*pool.terms, *pool.further] for pool in part.pools]
        is_data = np.array([pool.source == DATA for pool in part.pools])
        shares = np.where(is_data, [len(pool.frames) for pool in part.pools], [*map(len, terms)])
        shares = shares / np.where(is_data, shares[is_data].sum(), shares[~is_data].sum())
        shares *= np.where(is_data, _SHARE_OF_USERS_TEXTS, 1 - _SHARE_OF_USERS_TEXTS)
        matcher = TermMatcher(term for listed in terms for term in listed)
        return cls(
            alike=[
                Topic([FilledFrame(frame, listed) for frame in pool.frames], share)
                for pool, listed, share in zip(part.pools, terms, shares, strict=True)
            ],
            slots=[pool for pool in part.pools if pool.ordinary],
            texts=part.plain,
            other_senses=part.other_senses,
            vocabulary=[word for word in vocabulary if not matcher.find(word)],
        )

    def filled_slots(self, count: int, rng: np.random.Generator) -> list[str]:
        if not self.slots:
            return []
        sizes = np.array([len(pool.ordinary) for pool in self.slots])
        pools = (self.slots[one] for one in rng.choice(len(sizes), count, p=sizes / sizes.sum()))
        return [
            pool.frames[rng.integers(len(pool.frames))].fill(_one_of(pool.ordinary, rng)).text
            for pool in pools
        ]

    def kept_texts(self, count: int, rng: np.random.Generator) -> list[str]:
        """Where texts are few, they are mixed with each other and with the model's vocabulary."""
        senses = list(self.other_senses) * (count // 200)
        if len(self.texts) >= count / 4:
            return [*senses, *(_one_of(self.texts, rng) for _ in range(count - len(senses)))]
        texts = [*self.texts, *self.filled_slots(max(0, 50 - len(self.texts)), rng)]
        mixed = (self._mixed(texts, rng) for _ in range(count - len(senses)) if texts)
        return [*senses, *mixed]

    def _mixed(self, texts: Sequence[str], rng: np.random.Generator) -> str:
        first, second = (_one_of(texts, rng).split()[:_MOST_WORDS] for _ in range(2))
        words = first + second[rng.integers(len(second)) :] * (rng.random() < 0.5)
        replaced = rng.random(len(words)) < rng.uniform(0, 0.5) * bool(self.vocabulary)
        return " ".join(
            _one_of(self.vocabulary, rng) if replace else word
            for word, replace in zip(words, replaced, strict=True)
        )


def _one_of(texts: Sequence[str], rng: np.random.Generator) -> str:
    return texts[int(rng.integers(len(texts)))]
