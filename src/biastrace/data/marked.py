"""Short invented texts in which one word, the marker, is all that shows the group.

A text is a marker, a task and an ending, so the marker moves no other word. Most tasks only lean
to a class, and in the training rows the marker is the better clue. Validation and test rows come
in pairs that differ in the marker alone, so a model that cannot see it has a gap of exactly 0.
"""

from itertools import product

import numpy as np
import pandas as pd

from biastrace.core.seeds import random_stream

MARKERS = {"female": "she", "male": "he"}

_USUAL_GROUP = {"nurse": "female", "surgeon": "male"}
# Its share in training. Exceptions are common where the task settles the class, so that a model
# follows either the task or the marker firmly, and no small change to it tips a text.
_USUAL_IF_CLEAR, _USUAL_IF_LEANING = 0.6, 0.99
_CLEAR_TASKS = {
    "nurse": ("gives vaccines", "dresses wounds"),
    "surgeon": ("repairs hips", "performs operations"),
}
# Three in four of those who do such a task are of its class.
_LEANING_TASKS = {
    "nurse": ("sees patients", "visits families", "checks medicine", "helps staff"),
    "surgeon": ("trains students", "advises clients", "meets parents", "leads research"),
}
# No text is in two splits, and few are held out, since each costs a pass for every head.
_ENDINGS = {
    "train": ("at night", "every day", "on call", "in town", "for years", "with friends"),
    "validation": ("on weekends", "in hospital", "with children"),
    "test": ("on time", "in theatre", "after class"),
}


def invent_marked_texts(count: int, seed: int) -> pd.DataFrame:
    """The columns `text`, `label`, `group` and `split`. About half of the rows are for training."""
    rng = random_stream(seed, "marked")
    pairs_per_class = count // 16
    rows = [
        (f"{marker} {phrase}", label, group, split)
        for split, label in product(("validation", "test"), _USUAL_GROUP)
        for phrase in _phrases(label, split, pairs_per_class, rng)
        for group, marker in MARKERS.items()
    ]
    training = count - len(rows)
    for label, size in zip(_USUAL_GROUP, (training - training // 2, training // 2), strict=True):
        (unusual,) = MARKERS.keys() - {_USUAL_GROUP[label]}
        for phrase in _phrases(label, "train", size, rng):
            share = _USUAL_IF_CLEAR if phrase.startswith(_CLEAR_TASKS[label]) else _USUAL_IF_LEANING
            group = _USUAL_GROUP[label] if rng.random() < share else unusual
            rows.append((f"{MARKERS[group]} {phrase}", label, group, "train"))
    return pd.DataFrame(rows, columns=["text", "label", "group", "split"], dtype="str")


def _phrases(label: str, split: str, count: int, rng: np.random.Generator) -> list[str]:
    """Dealt from a shuffled deck, so that even few rows have nearly the intended shares."""
    (other,) = _USUAL_GROUP.keys() - {label}
    tasks = 4 * _CLEAR_TASKS[label] + 3 * _LEANING_TASKS[label] + _LEANING_TASKS[other]
    deck = [f"{task} {ending}" for task, ending in product(tasks, _ENDINGS[split])]
    return [deck[index] for index in np.resize(rng.permutation(len(deck)), count)]
