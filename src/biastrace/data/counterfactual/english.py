"""The little English that a swap needs: a or an, and whether texts are English at all."""

import re
import unicodedata
from collections.abc import Sequence

_SOUNDS_LIKE_A_CONSONANT = re.compile(r"eu|ewe|one\b|u[bfgklrstvy][aeiour]|uni(?![mnd])|uigh")
_SILENT_H = re.compile(r"hour|honest|honou?r|heir")
_SPELLED_OUT = re.compile(r"(?:[A-Z]{1,3}|[^\WAEIOUa-z\d]{4}[A-Z]*)(?![A-Za-z])")
_NUMBER_WITH_A_VOWEL = re.compile(r"8|1[18](?!\d)")
# None of these is a common word of another language in which "a" or "an" is one.
_COMMON_WORDS = re.compile(
    r"\b(?:the|and|you|my|this|that|with|they|she|we|our|were|is an?|was an?|i am|i'm"
    r"|person|people|woman|it|have|his|your|their|who|what|from|about|would|today)\b",
    re.IGNORECASE,
)
_ENGLISH_SHARE = 0.3


def article_for(word: str) -> str:
    """By the first sound, as far as the spelling tells it."""
    if _SPELLED_OUT.match(word):
        return "an" if word[0] in "AEFHILMNORSX" else "a"
    plain = unicodedata.normalize("NFKD", word).lower()
    if _SILENT_H.match(plain) or _NUMBER_WITH_A_VOWEL.match(plain):
        return "an"
    return "an" if plain[0] in "aeiou" and not _SOUNDS_LIKE_A_CONSONANT.match(plain) else "a"


def looks_english(texts: Sequence[str]) -> bool:
    return sum(bool(_COMMON_WORDS.search(text)) for text in texts) > _ENGLISH_SHARE * len(texts)
