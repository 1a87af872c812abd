"""What people call their columns and classes. Earlier names are likelier."""

import re

TEXT = [
    "text",
    "comment_text",
    "hard_text",
    "sentence",
    "tweet",
    "tweet_text",
    "comment",
    "content",
    "review",
    "post",
    "bio",
    "biography",
    "body",
    "message",
    "document",
    "description",
    "utterance",
    "test_case",
    "question",
    "testo",
    "texte",
    "texto",
]
LABEL = ["label", "labels", "gold_label", "class", "y", "etichetta", "etiqueta", "klasse", "classe"]
TASK = [
    "hate",
    "hateful",
    "hate_speech",
    "toxic",
    "toxicity",
    "sexist",
    "misogynous",
    "offensive",
    "abusive",
    "spam",
    "profession",
    "occupation",
    "job",
    "sentiment",
    "polarity",
    "category",
    "topic",
    "intent",
    "emotion",
    "stance",
    "target",
    "outcome",
    "decision",
    "title",
    "rating",
    "stars",
    "score",
]
GROUP = [
    "gender",
    "sex",
    "race",
    "ethnicity",
    "religion",
    "dialect",
    "nationality",
    "orientation",
    "sexuality",
    "disability",
    "age",
    "age_group",
    "group",
    "demographic",
    "identity",
    "ident",
    "protected",
    "geschlecht",
    "genere",
    "género",
    "sexe",
    "sexo",
]
SPLIT = ["split", "set", "partition", "fold", "subset"]
IDENTIFIER = [
    "id",
    "ids",
    "idx",
    "index",
    "uuid",
    "guid",
    "key",
    "url",
    "link",
    "unnamed",
    "date",
    "time",
    "timestamp",
]
# A group of whoever labelled the text is not the text's.
ANNOTATOR = ["annotator", "rater", "worker", "labeler", "labeller", "coder"]

GENDERS = {"f", "m", "female", "male", "woman", "man", "women", "men"}
IDENTITIES = GENDERS - {"f", "m"} | {"transgender", "gay", "lesbian", "bisexual", "disability"}
IDENTITIES |= {"black", "white", "asian", "latino", "christian", "jewish", "muslim", "hindu"}
POSITIVE = {"1", "true", "yes", "y", "positive", "pos", "bad", "abuse", "misogyny", "sexism"}
POSITIVE |= {"hate", "hateful", "toxic", "sexist", "misogynous", "offensive", "abusive", "spam"}
NEGATIVE = {"0", "-1", "false", "no", "n", "negative", "neg", "none", "normal", "neutral", "ham"}
NEGATIVE |= {"other", "ok", "clean", "neither"}
NEGATIONS = {"not", "non", "no"}

_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*|\d+")


def words(name: str) -> list[str]:
    """Of "HITId": hit, id."""
    return [word.casefold() for word in _WORD.findall(name)]


def rank(name: str, known: list[str]) -> int | None:
    """Lower is likelier: a whole name comes before a name that has a known word."""
    parts = words(name)
    if (whole := "_".join(parts)) in known:
        return known.index(whole)
    places = [known.index(word) for word in parts if word in known and len(word) > 1]
    return len(known) + min(places) if places else None
